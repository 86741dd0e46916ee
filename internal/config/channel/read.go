package channel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/osupgrade/osupgrade/internal/base/fault"
	"github.com/osupgrade/osupgrade/internal/base/reason"
	"github.com/osupgrade/osupgrade/internal/config"
	"github.com/osupgrade/osupgrade/pkg/image"
)

const maxSize = 4 << 20

// Reader remembers the last channel image, so that an unchanged one is not
// pulled again. The zero value is ready.
type Reader struct {
	resolved string
	list     []byte
}

// Tracked returns the image that the configuration follows: the channel's newest suitable release, or with no
// channel the key image.
func (r *Reader) Tracked(ctx context.Context, c config.Config, o image.Options, running Running) (string, error) {
	var list []byte
	var err error
	switch {
	case c.Channel.URL != "":
		list, err = download(ctx, c.Channel.URL)
	case c.Channel.Image != "":
		list, err = r.pull(ctx, c.Channel.Image, o)
	default:
		return c.Image, CheckClusterImage(c, o.Trust, running)
	}
	if err != nil {
		return "", fmt.Errorf("reading the channel: %w", err)
	}
	return pick(list, c.Channel, running)
}

func (r *Reader) pull(ctx context.Context, name string, o image.Options) (_ []byte, err error) {
	if resolved, err := image.Head(ctx, name, o); err != nil || resolved == r.resolved {
		return r.list, err
	}
	img, err := image.Open(ctx, name, o)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, img.Close()) }()
	list, err := img.ReadFile(ctx, "/channel.json", maxSize)
	if err == nil {
		r.resolved, r.list = img.Info().Resolved, list
	}
	return list, err
}

// checkRedirect refuses a redirect from HTTPS to plain HTTP, since the channel chooses the node's image.
func checkRedirect(next *http.Request, earlier []*http.Request) error {
	// The query of the URL may be a secret.
	next.Header.Del("Referer")
	if earlier[0].URL.Scheme == "https" && next.URL.Scheme != "https" {
		return fmt.Errorf("it redirects to %s over plain HTTP: fix the redirect", next.URL.Host)
	}
	if len(earlier) >= 10 {
		return errors.New("it redirects too many times")
	}
	return nil
}

func download(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, errors.New("channel.url is malformed")
	}
	response, err := (&http.Client{Timeout: time.Minute, CheckRedirect: checkRedirect}).Do(request)
	if err != nil {
		// The outer error repeats the URL, whose query may be a secret.
		return nil, fault.Later.Errorf(reason.Unreachable, "%s: %w", request.URL.Host, errors.Unwrap(err))
	}
	defer response.Body.Close()
	if status := response.StatusCode; status != http.StatusOK {
		kind := fault.Failed
		if status >= http.StatusInternalServerError || status == http.StatusTooManyRequests {
			kind = fault.Later
		}
		return nil, kind.Errorf(reason.BadChannel, "%s answered HTTP %d", request.URL.Host, status)
	}
	list, err := io.ReadAll(io.LimitReader(response.Body, maxSize+1))
	if len(list) > maxSize {
		return nil, fault.Refused.Errorf(reason.Limit, "it is larger than %d MiB", maxSize>>20)
	}
	return list, fault.Later.Wrap(reason.Unreachable, err)
}
