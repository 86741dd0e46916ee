package earlyguard

import (
	"hash/crc32"
	"time"

	"golang.org/x/sys/unix"

	"github.com/osupgrade/osupgrade/internal/base/btrfs"
	tiny "github.com/osupgrade/osupgrade/internal/base/tinyprog"
)

// What became of one device.
const (
	notThePool tiny.Const = iota
	leftAlone
	mended
)

// mendPool waits for the pool's partition, which appears once the initramfs has loaded the disk's
// driver. udev has yet to examine it then, so the superblock is mended before the root is mounted.
func (p process) mendPool() {
	p.Call(tiny.Setpriority, tiny.Const(unix.PRIO_PROCESS), zero, tiny.Const(-20))
	outcome := p.Var(notThePool)
	p.Loop(func(searching *tiny.Block) {
		searching.LeaveIf(p.initSees(p.RootMark))
		p.eachFourthPartition(p.dev, unix.DT_BLK, func(name tiny.Var) {
			p.Set(outcome, p.mendDevice(p.dev, name))
			searching.LeaveIf(tiny.Not(tiny.Equal(outcome, notThePool)))
		})
		p.sleep(10 * time.Millisecond)
	})
	p.If(tiny.Equal(outcome, mended), func() {
		p.log("mended the pool's superblock, which a power cut had torn")
		// If the initramfs was faster after all, its mount has failed, and it may be waiting for a person.
		p.exitAtRoot(3*time.Minute, func() {})
		p.reboot()
	})
}

// eachFourthPartition visits the files of one type whose names end in 4, as the pool's does on any disk.
func (p process) eachFourthPartition(dev tiny.Value, fileType tiny.Const, visit func(name tiny.Var)) {
	// Offsets in a linux_dirent64.
	const lengthField, typeField, nameField tiny.Const = 16, 18, 19
	const size = 16 << 10
	entries, dir := p.Buffer(size), p.Call(tiny.Openat, dev, p.String("."))
	p.Loop(func(reading *tiny.Block) {
		length := p.Call(tiny.Getdents64, dir, entries, tiny.Const(size))
		reading.LeaveIf(tiny.Less(length, tiny.Const(1)))
		entry, end := p.Var(entries), p.Add(entries, length)
		p.Loop(func(batch *tiny.Block) {
			batch.LeaveIf(tiny.Not(tiny.Less(entry, end)))
			p.If(tiny.Equal(p.Load(tiny.Uint8, p.Add(entry, typeField)), fileType), func() {
				name := p.Add(entry, nameField)
				p.If(tiny.Equal(p.lastByte(name), tiny.Const('4')), func() { visit(name) })
			})
			p.Set(entry, p.Add(entry, p.Load(tiny.Uint16, p.Add(entry, lengthField))))
		})
	})
	p.Call(tiny.Close, dir)
}

func (p process) lastByte(name tiny.Value) tiny.Var {
	last := p.Var(zero)
	p.For(name, p.Add(name, tiny.Const(unix.NAME_MAX)), func(at tiny.Var, text *tiny.Block) {
		next := p.Load(tiny.Uint8, at)
		text.LeaveIf(tiny.Equal(next, zero))
		p.Set(last, next)
	})
	return last
}

// mendDevice writes only a first superblock that has the pool's id and a wrong checksum. It takes the
// spare if that is whole. One power cut can tear both, but each sector is then whole: the first has
// every root of one commit, and the others have little but the system chunks, which seldom change.
// So if both copies agree on those, the first needs only a new checksum.
func (p process) mendDevice(dev, name tiny.Value) (outcome tiny.Var) {
	const size = tiny.Const(btrfs.SuperblockSize)
	first, spare := p.Buffer(btrfs.SuperblockSize), p.Buffer(btrfs.SuperblockSize)
	outcome = p.Var(notThePool)
	// udev examines a device anew each time that a writer closes it.
	device := p.Call(tiny.Openat, dev, name, tiny.Const(unix.O_RDONLY|unix.O_NONBLOCK))
	p.Block(func(b *tiny.Block) {
		readOrLeave := func(superblock, at tiny.Const) {
			b.LeaveIf(tiny.Less(p.Call(tiny.Pread64, device, superblock, size, at), size))
			b.LeaveIf(tiny.Not(p.SameBytes(superblock+btrfs.IDField, p.Bytes(p.Pool[:]), tiny.Const(len(p.Pool)))))
		}
		readOrLeave(first, btrfs.FirstAt)
		p.Set(outcome, leftAlone)
		b.LeaveIf(p.isWhole(first))
		readOrLeave(spare, btrfs.SpareAt)
		source := p.Var(spare)
		p.If(tiny.Not(p.isWhole(spare)), func() {
			b.LeaveIf(tiny.Not(p.SameBytes(first+btrfs.SystemChunksField, spare+btrfs.SystemChunksField, btrfs.SystemChunksSize)))
			p.Set(source, first)
		})
		p.Store(tiny.Int64, p.Add(source, tiny.Const(btrfs.PositionField)), tiny.Const(btrfs.FirstAt))
		p.Store(tiny.Uint32, source, p.checksum(source))

		writer := p.Call(tiny.Openat, dev, name, tiny.Const(unix.O_WRONLY))
		b.LeaveIf(tiny.Less(p.Call(tiny.Pwrite64, writer, source, size, tiny.Const(btrfs.FirstAt)), size))
		p.If(tiny.Equal(p.Call(tiny.Fsync, writer), zero), func() { p.Set(outcome, mended) })
		p.Call(tiny.Close, writer)
	})
	p.Call(tiny.Close, device)
	return outcome
}

func (p process) isWhole(superblock tiny.Value) tiny.Condition {
	return tiny.Equal(p.checksum(superblock), p.Load(tiny.Uint32, superblock))
}

// checksum computes a superblock's CRC-32C, a bit at a time.
func (p process) checksum(superblock tiny.Value) tiny.Var {
	const one, allOnes = tiny.Const(1), tiny.Const(0xffffffff)
	sum := p.Var(allOnes)
	p.For(tiny.Const(btrfs.ChecksumEnd), tiny.Const(btrfs.SuperblockSize), func(i tiny.Var, _ *tiny.Block) {
		p.Set(sum, p.Xor(sum, p.Load(tiny.Uint8, p.Add(superblock, i))))
		p.For(zero, tiny.Const(8), func(tiny.Var, *tiny.Block) {
			p.Set(sum, p.Xor(p.ShiftRight(sum, one), p.Mul(p.And(sum, one), tiny.Const(crc32.Castagnoli))))
		})
	})
	return p.Xor(sum, allOnes)
}
