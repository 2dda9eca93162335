package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/cmd/ferry/internal/footprint"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/cmd/ferry/internal/usage"
	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

const standaloneDir = "ferry-data"

// runSettings are the keys of node.toml that have a flag and a variable of the same name.
var runSettings = []struct{ name, usage string }{
	{"data", "`FOLDER` for all that the node writes, so that the site's folder can be read-only (default: data, within that)"},
	{"listen", "UDP and TCP `HOST:PORT` for links and gossip (default: the port of the site's address; on loopback only if that address is loopback)"},
	{"advertise", "`HOST:PORT` at which other sites dial this one (default: the site's address)"},
	{"amqp", "`HOST:PORT` for AMQP clients, or off (default 127.0.0.1:5672)"},
	{"http", "`HOST:PORT` for the API, the console, metrics and WebSockets, or off (default 127.0.0.1:15672)"},
	{"amqps", "`HOST:PORT` for AMQP clients over TLS (default off)"},
	{"https", "`HOST:PORT` for the API over TLS (default off)"},
	{"client_addresses", "comma-separated `URLS` that other sites offer their clients for failing over to this one, or off (default: the listeners, at the site's address)"},
	{"tls_cert", "PEM `FILE` with the certificate chain of the TLS listeners"},
	{"tls_key", "PEM `FILE` with its private key"},
	{"tls_client_ca", "PEM `FILE` with the authorities whose client certificates may log in"},
	{"durability", "durability `MODE` for messages and queues that set none: sync, relaxed or transient (default sync)"},
	{"mqtt", "`HOST:PORT` for MQTT clients, or off (default 127.0.0.1:1883)"},
	{"mqtts", "`HOST:PORT` for MQTT clients over TLS (default off)"},
	{"mqtt_exchange", "topic `EXCHANGE` that holds MQTT's topics (default amq.topic)"},
	{"stomp", "`HOST:PORT` for STOMP clients, usually port 61613 (default off)"},
	{"stomps", "`HOST:PORT` for STOMP clients over TLS, usually port 61614 (default off)"},
}

func newRunCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "run [SITE_DIR]",
		Short: "Run one site, or a stand-alone broker",
		Long: `Run the site whose folder 'ferry init' or 'ferry join' wrote. With no folder, run a
stand-alone broker in ./ferry-data. If $FERRY_INVITATION holds a token and the folder
has no key, the node joins first, and is a site from then on.

SIGTERM or Ctrl-C shuts the node down cleanly, and a second signal ends it at once.
The exit status is 1 if the node cannot start or cannot go on. Logs go to standard error.

Each flag can also be set by a variable or in the folder's node.toml: --tls-cert is
FERRY_TLS_CERT and tls_cert. A flag overrides a variable, which overrides the file.
The two log flags have no key in node.toml. Addresses are HOST:PORT, and :PORT
listens on every interface.

These settings exist only in node.toml, where an unknown key is an error:

  sync_delay   the longest that a relaxed message waits to be synced to disk
               (default "200ms", at most "1m")
  sync_bytes   sync sooner once this much is waiting (default and at most
               "8MiB"; less on a disk under 1 GiB)

The manual describes the others: tls_require_client_cert, [jwt], [[user]], [[limit]]
and the MQTT settings.`,
		Example: `  ferry run
  ferry run net/hub
  ferry run net/hub --listen :7400 --advertise hub2.example.com:7400`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			config, err := runConfig(command, args)
			if err != nil {
				return err
			}
			return runNode(command, config)
		},
	}
	for _, setting := range runSettings {
		command.Flags().String(flagName(setting.name), "", setting.usage)
	}
	addLogFlags(command)
	return command
}

func flagName(setting string) string { return strings.ReplaceAll(setting, "_", "-") }

// override returns a setting's flag, or else its variable, and which of the two it came from.
func override(command *cobra.Command, name string) (value, source string) {
	if flag := command.Flags().Lookup(name); flag.Changed {
		return flag.Value.String(), "--" + name
	}
	variable := "FERRY_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
	if value := os.Getenv(variable); value != "" {
		return value, variable
	}
	return "", ""
}

func runConfig(command *cobra.Command, args []string) (node.Config, error) {
	dir := standaloneDir
	if len(args) == 1 {
		dir = args[0]
	}
	if err := joinIfInvited(command, dir); err != nil {
		return node.Config{}, err
	}
	if len(args) == 1 {
		if info, err := os.Stat(dir); errors.Is(err, os.ErrNotExist) || err == nil && !info.IsDir() {
			return node.Config{}, fmt.Errorf("%s is not a folder; give one of the site folders that 'ferry init TOPOLOGY --out NET' writes", dir)
		}
	}
	config, err := node.LoadConfig(dir)
	if err != nil {
		return config, err
	}
	config.Standalone, config.MQTT = len(args) == 0 && !federation.HasIdentity(dir), cmp.Or(config.MQTT, node.DefaultMQTT)
	for _, setting := range runSettings {
		if value, source := override(command, flagName(setting.name)); source != "" {
			if err := config.Set(setting.name, value); err != nil {
				return config, usage.Errorf("%s: %w", source, err)
			}
		}
	}
	config.Logger, err = newLogger(command)
	return config, err
}

func runNode(command *cobra.Command, config node.Config) error {
	ctx, stop := untilSignal(command)
	defer stop()
	site, err := node.Start(config)
	if err != nil {
		return err
	}
	status := site.Status()
	serving := []any{"site", status.Site, "dir", config.Dir, "link", cmp.Or(status.Listeners.Link, "off"),
		"amqp", output.ListenerURL("amqp", status.Listeners.AMQP), "http", output.ListenerURL("http", status.Listeners.HTTP)}
	for _, optional := range [][2]string{
		{"amqps", status.Listeners.AMQPS},
		{"stomp", status.Listeners.STOMP},
		{"stomps", status.Listeners.STOMPS},
		{"mqtt", status.Listeners.MQTT},
		{"mqtts", status.Listeners.MQTTS},
		{"https", status.Listeners.HTTPS},
	} {
		if scheme, address := optional[0], optional[1]; address != "" {
			serving = append(serving, scheme, output.ListenerURL(scheme, address))
		}
	}
	config.Logger.Info("serving", serving...)
	notifyReady(config.Logger)
	go footprint.Keep(ctx)
	select {
	case <-ctx.Done():
		config.Logger.Info("stopping")
	case <-site.Done():
	}
	return site.Close()
}
