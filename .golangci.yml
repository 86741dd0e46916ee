version: "2"
run:
  build-tags: [containers_image_openpgp]
  timeout: 40m # in CI it runs beside the tests, at a low priority
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, misspell, nolintlint, unconvert]
  settings:
    depguard:
      # Imports run down this list. Each rule denies a folder to all but those
      # that it names. A folder that no rule denies, such as internal/base, is open to all.
      rules:
        testkit:
          deny: [{pkg: github.com/osupgrade/osupgrade/internal/testkit}]
        base:
          files: ['**/internal/base/**']
          list-mode: lax
          allow: [github.com/osupgrade/osupgrade/internal/base]
          deny: [{pkg: github.com/osupgrade/osupgrade}]
        node:
          files: [&cmd '!**/cmd/osupgrade/**', &node '!**/pkg/node/*.go']
          deny: [{pkg: github.com/osupgrade/osupgrade/pkg/node$}]
        fleet:
          files: [*cmd, *node, &fleet '!**/internal/fleet/**']
          deny: # kube and handover are the formats that the fleet shares with its nodes
            - pkg: github.com/osupgrade/osupgrade/internal/fleet/agent
            - pkg: github.com/osupgrade/osupgrade/internal/fleet/daemonset
            - pkg: github.com/osupgrade/osupgrade/internal/fleet/job
            - pkg: github.com/osupgrade/osupgrade/internal/fleet/metrics
            - pkg: github.com/osupgrade/osupgrade/internal/fleet/rollout
        boot:
          files: [*cmd, *node, &boot '!**/internal/boot/**']
          deny: [{pkg: github.com/osupgrade/osupgrade/internal/boot$}, {pkg: github.com/osupgrade/osupgrade/internal/boot/}]
        flow:
          files: [*cmd, *node, *fleet, *boot, &flow '!**/internal/flow/**']
          deny: [{pkg: github.com/osupgrade/osupgrade/internal/flow}]
        machine:
          files: [*cmd, *node, *fleet, *boot, *flow, &machine '!**/internal/machine/**']
          deny: [{pkg: github.com/osupgrade/osupgrade/internal/machine}]
        layout:
          files: [*cmd, *node, *fleet, *boot, *flow, *machine, &layout '!**/internal/layout/**']
          deny: [{pkg: github.com/osupgrade/osupgrade/internal/layout}]
        host:
          files: [*cmd, *node, *fleet, *boot, *flow, *machine, *layout, &host '!**/internal/host/**']
          deny: [{pkg: github.com/osupgrade/osupgrade/internal/host}]
        persist:
          files: [*cmd, *node, *fleet, *boot, *flow, *machine, *layout, *host, &persist '!**/internal/persist/**']
          deny: [{pkg: github.com/osupgrade/osupgrade/internal/persist}]
        state:
          files: [*cmd, *node, *fleet, *boot, *flow, *machine, *layout, *host, *persist, &state '!**/internal/state/**']
          deny: [{pkg: github.com/osupgrade/osupgrade/internal/state}]
        model:
          files: ['**/internal/state/**']
          deny:
            - {pkg: github.com/osupgrade/osupgrade/pkg/bootloader}
            - {pkg: github.com/osupgrade/osupgrade/pkg/partition}
            - {pkg: github.com/osupgrade/osupgrade/pkg/snapshot}
        deployment:
          files: [*cmd, *node, *fleet, *boot, *flow, *machine, *layout, *host, *persist, *state, &deployment '!**/internal/deployment/**']
          deny: [{pkg: github.com/osupgrade/osupgrade/internal/deployment}]
        config:
          files: [*cmd, *node, *fleet, *boot, *flow, *machine, *layout, *host, *persist, *state, *deployment, &config '!**/internal/config/**']
          deny: [{pkg: github.com/osupgrade/osupgrade/internal/config}]
        image:
          files: [*cmd, *node, *fleet, *boot, *flow, *machine, *layout, *host, *persist, *state, *deployment, *config, &image '!**/pkg/image/**']
          deny: [{pkg: github.com/osupgrade/osupgrade/pkg/image}]
        bootloader:
          files: [*cmd, *node, *fleet, *boot, *flow, *machine, *layout, *host, *persist, *state, *deployment, *config, &bootloader '!**/pkg/bootloader/**']
          deny: [{pkg: github.com/osupgrade/osupgrade/pkg/bootloader}]
        snapshot:
          files: [*cmd, *node, *fleet, *boot, *flow, *machine, *layout, *host, *persist, *state, *deployment, *config, &snapshot '!**/pkg/snapshot/**']
          deny: [{pkg: github.com/osupgrade/osupgrade/pkg/snapshot}]
        reboot:
          files: [*cmd, *node, *fleet, *boot, *flow, *machine, *layout, *host, *persist, *state, *deployment, *config, &reboot '!**/pkg/reboot/**']
          deny: [{pkg: github.com/osupgrade/osupgrade/pkg/reboot}]
        partition:
          files: [*cmd, *node, *fleet, *boot, *flow, *machine, *layout, *host, *persist, *state, *deployment, *config, *image, *bootloader, *snapshot, *reboot, &partition '!**/pkg/partition/**']
          deny: [{pkg: github.com/osupgrade/osupgrade/pkg/partition}]
        trust:
          files: [*cmd, *node, *fleet, *boot, *flow, *machine, *layout, *host, *persist, *state, *deployment, *config, *image, *bootloader, *snapshot, *reboot, *partition, &trust '!**/internal/trust/**']
          deny: [{pkg: github.com/osupgrade/osupgrade/internal/trust}]
        judge:
          files: [*cmd, *node, *fleet, *boot, *flow, *machine, *layout, *host, *persist, *state, *deployment, *config, *image, *bootloader, *snapshot, *reboot, *partition, &judge '!**/internal/judge/**']
          deny: [{pkg: github.com/osupgrade/osupgrade/internal/judge}]
        source:
          files: [*cmd, *node, *fleet, *boot, *flow, *machine, *layout, *host, *persist, *state, *deployment, *config, *image, *bootloader, *snapshot, *reboot, *partition, *trust, *judge, &source '!**/internal/source/**']
          deny: [{pkg: github.com/osupgrade/osupgrade/internal/source}]
        unpack:
          files: [*cmd, *node, *fleet, *boot, *flow, *machine, *layout, *host, *persist, *state, *deployment, *config, *image, *bootloader, *snapshot, *reboot, *partition, *trust, *judge, *source, '!**/internal/selinux/**', &unpack '!**/internal/unpack/**']
          deny: [{pkg: github.com/osupgrade/osupgrade/internal/unpack}]
  exclusions:
    rules:
      - linters: [depguard]
        path: (^|/)(tests|packaging|internal/testkit)/|_test\.go$
      # A failed close of something that was only read, or a failed print,
      # leaves nothing to do. Written files are closed and checked by hand.
      - linters: [errcheck]
        source: 'defer .*\.Close\(|fmt\.Fprint'
      # The option is JSON v2's, and internal/base/record tests that it works.
      - linters: [staticcheck]
        text: 'unknown `embed` tag option'
      # It does not see that discard and newStatusError close the body.
      - linters: [bodyclose]
        path: internal/source/registry/endpoint.go
issues:
  max-same-issues: 0
formatters:
  enable: [gofmt]
