package main

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
	"github.com/ferrymq/ferry/node"
)

func newInitCommand() *cobra.Command {
	var out string
	var sites []string
	var asJSON bool
	command := &cobra.Command{
		Use:   "init TOPOLOGY --out NET",
		Short: "Make the network's keys and a folder for each site",
		Long: `Write one folder for each site of the topology. To deploy a site, copy its folder to
a machine and give it to 'ferry run'. Run each folder in one place only. Sites that
--sites leaves out get no folder, and can join with 'ferry invite'. A replicated
site gets a folder for each replica, such as NET/hq.a.

  node.toml           settings of this machine; optional
  site.key, site.crt  the site's private key and certificate
  topology.signed     the first version of the topology; later ones are in data/
  data/               everything that the node writes; one process can open it

NET/operator holds the key that signs topologies. Keep it private, back it up, and
copy it to no site.

If you run this again, it adds folders for new sites and overwrites nothing. A new
site works alone until 'ferry apply' admits it.

If every address in the topology is a loopback address, each site gets its own
client ports, counting up from 5672, 1883 and 15672 in the order of the sites'
names. Otherwise all sites use those three ports.`,
		Example: `  ferry init configs/two-sites.toml --out net
  ferry run net/hub`,
		Args: takes("TOPOLOGY"),
		RunE: func(command *cobra.Command, args []string) error {
			if out == "" {
				return usage.Errorf("say where to write the folders, with --out NET")
			}
			network, err := loadTopology(command, args[0])
			if err != nil {
				return err
			}
			if command.Flags().Changed("sites") {
				if sites, err = network.Select(sites...); err != nil {
					return usage.Errorf("--sites: %w", err)
				}
			}
			folders, err := node.Init(network, out, sites...)
			if err != nil {
				return err
			}
			operator := filepath.Join(out, "operator")
			if asJSON {
				return output.JSON(command.OutOrStdout(), map[string]any{"operator": operator, "sites": folders})
			}
			printFolders(command.OutOrStdout(), folders)
			fmt.Fprintln(command.ErrOrStderr(), output.EscapeLines(initAdvice(args[0], operator, folders)))
			if len(sites) > 0 && len(sites) < len(network.Sites()) {
				fmt.Fprintln(command.ErrOrStderr(), "Add another site with: ferry invite SITE --operator", output.Escape(operator))
			}
			return nil
		},
	}
	command.Flags().StringVar(&out, "out", "", "the folder `NET` to write into")
	command.Flags().StringSliceVar(&sites, "sites", nil, "make keys and folders only for this `SET`: names, globs or labels, with commas between")
	jsonFlag(command, &asJSON)
	return command
}

func printFolders(out io.Writer, folders []node.SiteFolder) {
	rows := output.NewTable("SITE", "FOLDER", "STATE", "AMQP", "MQTT", "HTTP")
	for _, folder := range folders {
		state := "kept"
		if folder.Created {
			state = "new"
		}
		rows.Add(strings.TrimSpace(folder.Site+" "+folder.Replica), folder.Dir, state, output.ListenerURL("amqp", folder.AMQP), output.ListenerURL("mqtt", folder.MQTT), output.ListenerURL("http", folder.HTTP))
	}
	rows.Print(out, "")
}

func initAdvice(path, operator string, folders []node.SiteFolder) string {
	created := 0
	for _, folder := range folders {
		if folder.Created {
			created++
		}
	}
	apply := fmt.Sprintf("ferry apply %s --operator %s", path, operator)
	switch created {
	case len(folders):
		return fmt.Sprintf("\nStart each site with: ferry run FOLDER\nKeep %s private, and back it up: only its key can change the topology.", operator)
	case 0:
		return "\nThere is no new site. To change a running network: " + apply
	}
	return "\nAdmit the new sites with: " + apply + "\nThen start each with: ferry run FOLDER"
}
