package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/cmd/ferry/internal/rabbitmq"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
)

const importExample = `  ferry import rabbitmq london=london.json shop=shop.json > network.toml
  ferry import rabbitmq hub=hub.json edge=edge.json --host hub=mq.example.com`

func newImportCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "import",
		Short:   "Turn another broker's definitions into a topology",
		Example: importExample,
		Args:    cobra.ArbitraryArgs,
		RunE: func(*cobra.Command, []string) error {
			return usage.Errorf("name the kind of broker first, as in: ferry import rabbitmq SITE=FILE")
		},
	}
	command.AddCommand(newImportRabbitMQCommand())
	return command
}

func newImportRabbitMQCommand() *cobra.Command {
	var request rabbitmq.Request
	var hosts, vhosts []string
	command := &cobra.Command{
		Use:   "rabbitmq SITE=FILE...",
		Short: "Turn RabbitMQ definitions exports into a topology",
		Long: `Read definitions exports of RabbitMQ 3.7 to 4.x, and print one topology that passes
'ferry check'. No broker is contacted.

Each argument names a site and its export: JSON of up to 64 MiB, in UTF-8 or in
UTF-16 with a byte order mark. Repeat a site to give exports of single vhosts.

Whatever could not be translated exactly is listed on standard error and at the end
of the file, and the exit status is still 0. Users keep their password hashes, so
keep the result private. Shovels' passwords are not copied.`,
		Example: importExample,
		RunE: func(command *cobra.Command, args []string) (err error) {
			for _, host := range hosts {
				site, address, found := strings.Cut(host, "=")
				if !found {
					return usage.Errorf("--host takes SITE=HOST or SITE=HOST:PORT")
				}
				request.Hosts = append(request.Hosts, rabbitmq.Host{Site: site, Address: address})
			}
			if request.Exports, err = readExports(args, vhosts); err != nil {
				return err
			}
			return importRabbitMQ(command, request)
		},
	}
	command.Flags().StringVar(&request.Network, "network", "imported", "the network's `NAME`")
	command.Flags().StringArrayVar(&hosts, "host", nil, "`SITE=HOST[:PORT]`: URIs with this host mean that site; repeatable, and the first also becomes the site's address")
	command.Flags().StringArrayVar(&vhosts, "vhost", nil, "`FILE=VHOST`: the vhost of an export that names none (default /); repeatable")
	return command
}

func readExports(args, vhosts []string) (exports []rabbitmq.Export, err error) {
	if len(args) == 0 {
		return nil, usage.Errorf("SITE=FILE is missing")
	}
	for i, arg := range args {
		site, file, _ := strings.Cut(arg, "=")
		// A URL is not repeated, as it may hold a password.
		if site == "" || file == "" || strings.Contains(arg, "://") {
			return nil, usage.Errorf("argument %d is not SITE=FILE; give a site's name and its saved export, as in london=definitions.json", i+1)
		}
		exports = append(exports, rabbitmq.Export{Site: site, File: file})
	}
	for _, pair := range vhosts {
		used := false
		for i, export := range exports {
			if vhost, found := strings.CutPrefix(pair, export.File+"="); found && vhost != "" {
				exports[i].Vhost, used = vhost, true
			}
		}
		if !used {
			return nil, usage.Errorf("--vhost takes FILE=VHOST, with FILE spelled as in SITE=FILE, not %q", pair)
		}
	}
	for i := range exports {
		if exports[i].Data, err = readExport(exports[i].File); err != nil {
			return nil, fmt.Errorf("cannot read the export of %s: %w", exports[i].Site, err)
		}
	}
	return exports, nil
}

// readExport stops just past the size that the importer refuses.
func readExport(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, rabbitmq.MaxExportBytes+1))
}

func importRabbitMQ(command *cobra.Command, request rabbitmq.Request) error {
	result, err := rabbitmq.Import(request)
	if errors.As(err, new(rabbitmq.RequestError)) {
		return usage.Errorf("%w", err)
	} else if err != nil {
		return err
	}
	if _, err := command.OutOrStdout().Write(result.Topology); err != nil {
		return err
	}
	if result.Report != "" {
		fmt.Fprintf(command.ErrOrStderr(), "Not translated exactly (the topology ends with this list too):\n\n%s\n", output.EscapeLines(result.Report))
	}
	printProblems(command.ErrOrStderr(), result.Warnings)
	return nil
}
