//go:build linux

package belay_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/belay-sh/belay"
)

func Example() {
	options, remove := scratch() // belay.Options{Workspace: dir}, for an empty folder
	defer remove()

	ctx := context.Background()
	err := belay.With(ctx, "refactor", options, func(s *belay.Session) error {
		if err := s.WriteFile(ctx, "main.py", []byte("print('hello')\n")); err != nil {
			return err
		}
		history := []json.RawMessage{[]byte(`{"role":"user","content":"Tidy up."}`)}
		if _, err := s.Checkpoint(ctx, "stable", history); err != nil {
			return err
		}
		if _, err := s.Run(ctx, "rm main.py"); err != nil {
			return err
		}
		back, err := s.Rollback(ctx, "stable", "You deleted main.py.")
		fmt.Printf("%s\n%s\n", back.Text, back.Messages)
		return err
	})
	fmt.Println(err)
	// Output:
	// [belay] The workspace is back at checkpoint stable. Restored: "main.py".
	// [{"role":"user","content":"Tidy up."} {"content":"You deleted main.py.","role":"user"}]
	// <nil>
}

func ExampleWrap() {
	options, remove := scratch()
	defer remove()

	type input struct {
		Path string `json:"path"`
	}
	ctx := context.Background()
	err := belay.With(ctx, "tools", options, func(s *belay.Session) error {
		generate := belay.Wrap(s, belay.Tool{Name: "generate"}, func(_ context.Context, in input) (string, error) {
			if err := os.WriteFile(filepath.Join(options.Workspace, in.Path), []byte("half"), 0o644); err != nil {
				return "", err
			}
			return "", errors.New("the schema is not valid")
		})
		_, err := generate(ctx, input{"model.go"})
		if failed, ok := errors.AsType[*belay.ToolError](err); ok {
			fmt.Println(failed.Err, failed.Rollback.Deleted) // failed.Text is for the model
			return nil
		}
		return err
	})
	fmt.Println(err)
	// Output:
	// the schema is not valid [model.go]
	// <nil>
}

func ExampleSession_AutoRollback() {
	options, remove := scratch()
	defer remove()

	ctx := context.Background()
	err := belay.With(ctx, "checked", options, func(s *belay.Session) error {
		tests := &belay.Verifier{Command: "test ! -e bug", Timeout: 10 * time.Minute, Retries: 2}
		if err := s.AutoRollback(ctx, belay.AutoRollback{OnTestFailure: true, To: "start", Verifier: tests}); err != nil {
			return err
		}
		if _, err := s.Run(ctx, "touch bug"); err != nil {
			return err
		}
		verdict, err := s.Verify(ctx, nil)
		if verdict.Rollback != nil {
			fmt.Println(verdict.Status, verdict.Rollback.Deleted)
		}
		return err
	})
	fmt.Println(err)
	// Output:
	// fail [bug]
	// <nil>
}

func ExampleSession_Commit() {
	options, remove := scratch()
	defer remove()

	ctx := context.Background()
	options.Stage = "draft"
	err := belay.With(ctx, "staged", options, func(s *belay.Session) error {
		if _, err := s.Run(ctx, "echo done > report.txt"); err != nil {
			return err
		}
		real, _ := os.ReadDir(options.Workspace)
		changes, err := s.Commit(ctx)
		fmt.Println(len(real), "real files, until", changes.Added)
		return err
	})
	fmt.Println(err)
	// Output:
	// 0 real files, until [report.txt]
	// <nil>
}
