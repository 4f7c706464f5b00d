package remote

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
)

// The services that git asks a remote for.
const (
	UploadPack  = "git-upload-pack"
	ReceivePack = "git-receive-pack"
)

// Help is a remote helper, as gitremote-helpers(7) describes it. It joins git to the
// connection that dial returns for a service.
func Help(fromGit io.Reader, toGit io.Writer, dial func(service string) (*net.UnixConn, error)) error {
	in := bufio.NewReader(fromGit)
	for {
		line, err := in.ReadString('\n')
		command, service, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch {
		case errors.Is(err, io.EOF) || err == nil && command == "":
			return nil
		case err != nil:
			return err
		case command == "capabilities":
			if _, err := io.WriteString(toGit, "connect\n\n"); err != nil {
				return err
			}
			continue
		case command != "connect" || service != UploadPack && service != ReceivePack:
			return fmt.Errorf("only fetch and push reach this remote, not %.40q", strings.TrimSpace(line))
		}
		conn, err := dial(service)
		if err != nil {
			return err
		}
		go func() {
			_, _ = io.Copy(conn, in)
			// After a refusal git must be able to finish writing, or it would not read why.
			_, _ = io.Copy(io.Discard, in)
			_ = conn.CloseWrite()
		}()
		if _, err = io.WriteString(toGit, "\n"); err == nil {
			_, _ = io.Copy(toGit, conn) // git says so if the answer is cut short
		}
		return errors.Join(err, conn.Close())
	}
}
