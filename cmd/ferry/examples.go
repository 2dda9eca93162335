package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
	"github.com/ferrymq/ferry/configs"
	"github.com/ferrymq/ferry/simulations"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

func newExamplesCommand() *cobra.Command {
	var out string
	command := &cobra.Command{
		Use:   "examples [NAME | --out FOLDER]",
		Short: "List, print or write out the example files",
		Long: `The example topologies, the simulator's scenarios and the deployment files are built
into this program. With no argument, list them. With a name, print that file. With
--out, write them all to a folder; no file is overwritten.`,
		Example: `  ferry examples --out configs
  ferry examples two-sites.toml > network.toml`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			files, err := exampleFiles()
			if err != nil {
				return err
			}
			names := slices.Sorted(maps.Keys(files))
			switch {
			case command.Flags().Changed("out") && (out == "" || len(args) > 0):
				return usage.Errorf("give either a NAME to print, or --out FOLDER to write every file")
			case out != "":
				return writeExamples(command, files, out)
			case len(args) == 0:
				_, err = fmt.Fprintln(command.OutOrStdout(), strings.Join(names, "\n"))
				return err
			}
			for _, name := range []string{args[0], args[0] + ".toml"} {
				if data, found := files[filepath.ToSlash(name)]; found {
					_, err = command.OutOrStdout().Write(data)
					return err
				}
			}
			return fmt.Errorf("there is no example %s; %s", tomlfile.Quote(args[0]), tomlfile.Suggest(args[0], names))
		},
	}
	command.Flags().StringVar(&out, "out", "", "write every file into this `FOLDER`")
	return command
}

// exampleFiles returns the built-in files, by the names under which they are written out.
func exampleFiles() (map[string][]byte, error) {
	files := map[string][]byte{}
	for _, tree := range []fs.FS{configs.Files, simulations.Files()} {
		err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && path.Ext(name) != ".go" {
				files[name], err = fs.ReadFile(tree, name)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

func writeExamples(command *cobra.Command, files map[string][]byte, out string) error {
	written := 0
	for _, name := range slices.Sorted(maps.Keys(files)) {
		target := filepath.Join(out, filepath.FromSlash(name))
		if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
			return err
		}
		file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
		if errors.Is(err, fs.ErrExist) {
			if existing, err := os.ReadFile(target); err != nil || !bytes.Equal(existing, files[name]) {
				fmt.Fprintln(command.ErrOrStderr(), output.EscapeLines("Kept "+target+", which differs from the example."))
			}
			continue
		} else if err != nil {
			return err
		}
		_, err = file.Write(files[name])
		if err = errors.Join(err, file.Close()); err != nil {
			// Half a file would be kept by the next run.
			return errors.Join(err, os.Remove(target))
		}
		written++
	}
	fmt.Fprintln(command.ErrOrStderr(), output.EscapeLines(fmt.Sprintf("Wrote %d of %d files to %s.", written, len(files), out)))
	return nil
}
