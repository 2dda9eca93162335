package apiclient

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/store"
)

// Backup downloads a backup to path. The file gets that name only once it is verified and on disk.
func (c *Client) Backup(ctx context.Context, path string, dataOnly bool) (info node.BackupInfo, size int64, err error) {
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".partial-")
	if err != nil {
		return info, 0, err
	}
	defer func() { _, _ = file.Close(), os.Remove(file.Name()) }() // after a success, neither is left to do
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(requestTimeout, func() { cancel(fmt.Errorf("the node has sent nothing for %v", requestTimeout)) })
	defer silence.Stop()
	target := c.Base.JoinPath("api/v1/backup")
	target.RawQuery = fmt.Sprint("data_only=", dataOnly)
	response, err := c.send(ctx, http.MethodGet, target, nil)
	if err != nil {
		return info, 0, fmt.Errorf("no answer from %s: %w; name the node's HTTP address with --node", c.Base, cmp.Or(errors.Unwrap(err), err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		var refused Refusal
		_ = json.NewDecoder(io.LimitReader(response.Body, 1<<16)).Decode(&refused) // the status then says enough
		return info, 0, fmt.Errorf("%s refused the backup: %s", c.Base, cmp.Or(refused.Reason, response.Status))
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
