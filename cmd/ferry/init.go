package main

import (
	"fmt"
	"io"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/node"
)

func newInitCommand() *cobra.Command {
	var out string
	var asJSON bool
	command := &cobra.Command{
		Use:   "init TOPOLOGY --out NET",
		Short: "Make the network's keys and a folder for each site",
		Long: `Write NET/operator, which holds the network's keys and stays with you, and one
folder for each site. Copying a site's folder to a machine deploys the site.

Run again, it adds new sites and overwrites nothing. Where every address is a
loopback one, each site gets client ports of its own.`,
		Example: `  ferry init configs/two-sites.toml --out net
  ferry run net/hub`,
		Args: takes("TOPOLOGY"),
		RunE: func(command *cobra.Command, args []string) error {
			if out == "" {
				return usagef("say where to write the folders, with --out NET")
			}
			network, err := loadTopology(command, args[0])
			if err != nil {
				return err
			}
			folders, err := node.Init(network, out)
			if err != nil {
				return err
			}
			operator := filepath.Join(out, "operator")
			if asJSON {
				return printJSON(command.OutOrStdout(), map[string]any{"operator": operator, "sites": folders})
			}
			printFolders(command.OutOrStdout(), folders)
			fmt.Fprintln(command.ErrOrStderr(), printableLines(initAdvice(args[0], operator, folders)))
			return nil
		},
	}
	command.Flags().StringVar(&out, "out", "", "the folder `NET` to write into")
	jsonFlag(command, &asJSON)
	return command
}

func printFolders(out io.Writer, folders []node.SiteFolder) {
	rows := newTable("SITE", "FOLDER", "STATE", "AMQP", "MQTT", "HTTP")
	for _, folder := range folders {
		state := "kept"
		if folder.Created {
			state = "new"
		}
		rows.add(folder.Site, folder.Dir, state, listenerURL("amqp", folder.AMQP), listenerURL("mqtt", folder.MQTT), listenerURL("http", folder.HTTP))
	}
	rows.print(out, "")
}

func listenerURL(scheme, address string) string {
	if address == "" || address == "off" {
		return "off"
	}
	return scheme + "://" + address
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
