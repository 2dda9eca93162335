package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/store"
)

func newBackupCommand() *cobra.Command {
	var o nodeOptions
	var dataOnly, force bool
	command := &cobra.Command{
		Use:   "backup FILE",
		Short: "Take a consistent copy of a running node",
		Long: `Write a consistent snapshot of a running node to a tar file that only you can read.
It holds every stored message and, unless you give --data-only, the site's private
key and its node.toml, so keep it secret. This command needs the admin role.`,
		Example: "  ferry backup hub.tar --node http://127.0.0.1:15672",
		Args:    takes("FILE"),
		RunE: o.action(func(command *cobra.Command, api *apiClient, args []string) error {
			if _, err := os.Lstat(args[0]); !errors.Is(err, fs.ErrNotExist) && !force {
				return fmt.Errorf("%s is in the way; choose another name, or give --force", args[0])
			}
			ctx, stop := untilSignal(command)
			defer stop()
			info, size, err := api.backup(ctx, args[0], dataOnly)
			if err != nil {
				return err
			}
			if o.asJSON {
				return printJSON(command.OutOrStdout(), info)
			}
			holds := "its messages and state, and no site key"
			if slices.Contains(info.Files, "site.key") {
				holds = "its messages, its state and its PRIVATE KEY; keep it secret"
			}
			fmt.Fprintf(command.OutOrStdout(), "Backed up %s to %s (%s). It holds %s.\n", printable(info.Site), printable(args[0]), formatBytes(size), holds)
			return nil
		}),
	}
	o.register(command)
	command.Flags().BoolVar(&dataOnly, "data-only", false, "leave out the site's key, certificate and settings")
	command.Flags().BoolVar(&force, "force", false, "replace FILE, once the new backup is complete")
	return command
}

// backup gives the file its name only once it is verified and on disk.
func (c *apiClient) backup(ctx context.Context, path string, dataOnly bool) (info node.BackupInfo, size int64, err error) {
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".partial-")
	if err != nil {
		return info, 0, err
	}
	defer func() { _, _ = file.Close(), os.Remove(file.Name()) }() // after a success, neither is left to do
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(requestTimeout, func() { cancel(fmt.Errorf("the node has sent nothing for %v", requestTimeout)) })
	defer silence.Stop()
	target := c.base.JoinPath("api/v1/backup")
	target.RawQuery = fmt.Sprint("data_only=", dataOnly)
	response, err := c.send(ctx, http.MethodGet, target, nil)
	if err != nil {
		return info, 0, fmt.Errorf("no answer from %s: %w; name the node's HTTP address with --node", c.base, cmp.Or(errors.Unwrap(err), err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		var refused refusal
		_ = json.NewDecoder(io.LimitReader(response.Body, 1<<16)).Decode(&refused) // the status then says enough
		return info, 0, fmt.Errorf("%s refuses: %s", c.base, cmp.Or(refused.Reason, response.Status))
	}
	copied := io.TeeReader(response.Body, writerFunc(func(data []byte) (int, error) {
		silence.Reset(requestTimeout)
		size += int64(len(data))
		return file.Write(data)
	}))
	if info, err = node.CheckBackup(copied); err == nil {
		_, err = io.Copy(io.Discard, copied)
	}
	if err != nil {
		return info, 0, fmt.Errorf("%w; nothing was saved, and the node's log may say more", cmp.Or(context.Cause(ctx), err))
	}
	if err := errors.Join(file.Sync(), file.Close()); err != nil {
		return info, 0, err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return info, 0, err
	}
	return info, size, store.OSDisk().SyncDir(filepath.Dir(path))
}

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(data []byte) (int, error) { return w(data) }
