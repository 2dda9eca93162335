package node

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// Version is this release of Ferry.
const Version = "0.1.0"

const (
	settingsFile = "node.toml"
	maxSyncDelay = time.Minute
	defaultAMQP  = "127.0.0.1:5672"
	defaultHTTP  = "127.0.0.1:15672"
)

var settingNames = []string{"listen", "advertise", "amqp", "http", "mqtt", "stomp", "durability"}

// LoadConfig returns the Config for a folder, with the settings in its node.toml if it has one.
// The error lists every mistake in the file, each with its line.
func LoadConfig(dir string) (Config, error) {
	config := Config{Dir: dir}
	path := filepath.Join(dir, settingsFile)
	data, err := tomlfile.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return config, nil
	} else if err != nil {
		return Config{}, fmt.Errorf("read the settings: %w", err)
	}
	document := tomlfile.Decode(data)
	document.Root().Table(append([]string{"sync_delay", "sync_bytes"}, settingNames...)...)
	delay, size := document.Root().Get("sync_delay"), document.Root().Get("sync_bytes")
	var given bool
	if config.SyncDelay, given = delay.Duration(); given && (config.SyncDelay <= 0 || config.SyncDelay > maxSyncDelay) {
		delay.Report("sync_delay must be above zero and at most a minute", `write a time such as "1s"`)
	}
	if config.SyncBytes, given = size.Size(); given && config.SyncBytes <= 0 {
		size.Report("sync_bytes must be above zero", `write a size such as "1MiB"`)
	}
	for _, name := range settingNames {
		value := document.Root().Get(name)
		if text, ok := value.Text(); ok {
			if mistake, fix := config.set(name, text); mistake != "" {
				value.Report(mistake, fix)
			}
		}
	}
	var mistakes []error
	for _, p := range document.Problems() {
		mistakes = append(mistakes, errors.New(topology.Problem{File: path, Line: p.Line, Message: p.Message, Fix: p.Fix}.String()))
	}
	if mistakes != nil {
		return Config{}, errors.Join(mistakes...)
	}
	return config, nil
}

// Set checks one setting, named as in node.toml, and takes it.
func (c *Config) Set(name, value string) error {
	if mistake, fix := c.set(name, value); mistake != "" {
		return fmt.Errorf("%s; %s", mistake, fix)
	}
	return nil
}

func (c *Config) set(name, value string) (mistake, fix string) {
	host, port, isAddress := splitAddress(value)
	wrong := fmt.Sprintf("%s cannot be %s", name, tomlfile.Quote(value))
	switch name {
	case "listen":
		if !isAddress {
			return wrong, `write HOST:PORT, or ":7400" for every interface`
		}
		c.Listen = value
	case "advertise":
		if !isAddress || port == 0 || host == "" || net.ParseIP(host).IsUnspecified() {
			return wrong, "write the HOST:PORT that other sites can dial"
		}
		c.Advertise = value
	case "amqp", "http":
		if !isAddress && value != "off" {
			return wrong, `write HOST:PORT or "off"`
		}
		if name == "amqp" {
			c.AMQP = value
		} else {
			c.HTTP = value
		}
	case "durability":
		if !broker.Durability(value).Known() {
			return wrong, `write "sync", "relaxed" or "transient"`
		}
		c.Durability = value
	case "mqtt", "stomp":
		if value != "off" {
			return fmt.Sprintf("this version has no %s listener", strings.ToUpper(name)), `leave it out, or write "off"`
		}
	default:
		return "unknown setting " + tomlfile.Quote(name), tomlfile.Suggest(name, settingNames)
	}
	return "", ""
}

func splitAddress(address string) (host string, port int, ok bool) {
	host, portText, splitErr := net.SplitHostPort(address)
	number, portErr := strconv.ParseUint(portText, 10, 16)
	return host, int(number), splitErr == nil && portErr == nil && !strings.ContainsAny(host, " /@")
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }
