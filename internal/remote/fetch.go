package remote

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
)

// maxPrefixes bounds the first request of a fetch, which has six for each ref named.
const maxPrefixes = 6000

var errEnding = errors.New("the run is ending")

// Fetch speaks version 2 of git-upload-pack with a client. It has told the client
// of any error that it returns.
func (m *Mirror) Fetch(client io.ReadWriter) (err error) {
	defer func() {
		if err != nil {
			Refuse(client, err.Error())
		}
	}()
	leave := m.enter()
	if leave == nil {
		return errEnding
	}
	defer leave()
	if err := m.prepare(); err != nil {
		return err
	}
	// The first request says which refs are wanted, so only then is the mirror updated.
	cmd := m.command([]string{"GIT_PROTOCOL=version=2"}, "upload-pack", "--strict", "--timeout=600", ".")
	input, feed := io.Pipe()
	cmd.Stdout = client
	served := make(chan error, 1)
	go func() {
		served <- m.feed(cmd, input)
		_ = input.Close()
	}()

	var first bytes.Buffer
	lines, err := readSection(io.TeeReader(client, &first), maxPrefixes)
	if slices.Contains(lines, "command=ls-refs") {
		var prefixes []string
		for _, line := range lines {
			if prefix, ok := strings.CutPrefix(line, "ref-prefix "); ok {
				prefixes = append(prefixes, prefix)
			}
		}
		err = m.sync(prefixes)
	}
	if err != nil {
		_ = feed.Close()
		if failure := <-served; errors.Is(err, io.EOF) {
			return failure
		}
		return err
	}
	go func() {
		_, err := io.Copy(feed, io.MultiReader(&first, client))
		_ = feed.CloseWithError(err)
	}()
	return <-served
}
