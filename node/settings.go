package node

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/directory"
	"github.com/ferrymq/ferry/node/internal/message"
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

// setting is one top-level key of node.toml. It has set, read or both.
type setting struct {
	name string
	// set takes a text, which a flag or a variable may also give. It returns a mistake and its fix, or nothing.
	set func(c *Config, text string) (mistake, fix string)
	// read takes a value of any other shape, if the key is there, and reports mistakes on it.
	read func(c *Config, value tomlfile.Value)
}

// settings lists every key. Each feature keeps its own beside its code.
func settings() []setting {
	return slices.Concat(
		siteSettings(),
		listenerSettings(),
		failoverSettings(),
		mqttSettings(),
		accessSettings(),
		limitSettings(),
	)
}

func settingNames() (names []string) {
	for _, s := range settings() {
		names = append(names, s.name)
	}
	return names
}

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
	document.Root().Table(settingNames()...)
	for _, s := range settings() {
		value := document.Root().Get(s.name)
		if s.read != nil && value.Exists() {
			s.read(&config, value)
		} else if text, ok := value.Text(); ok {
			if mistake, fix := s.set(&config, text); mistake != "" {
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
	for _, s := range settings() {
		if s.name != name {
			continue
		}
		if s.set == nil {
			return fmt.Errorf("%s can be set only in %s", name, settingsFile)
		}
		if mistake, fix := s.set(c, value); mistake != "" {
			return fmt.Errorf("%s; %s", mistake, fix)
		}
		return nil
	}
	return fmt.Errorf("unknown setting %s; %s", tomlfile.Quote(name), tomlfile.Suggest(name, settingNames()))
}

func cannotBe(name, text string) string {
	return fmt.Sprintf("%s cannot be %s", name, tomlfile.Quote(text))
}

func siteSettings() []setting {
	return []setting{
		{name: "data", set: func(c *Config, text string) (mistake, fix string) {
			if text == "" {
				return cannotBe("data", text), "write the path of a folder"
			}
			c.Data = text
			return "", ""
		}, read: func(c *Config, value tomlfile.Value) { c.Data = c.readPath(value) }},
		{name: "listen", set: func(c *Config, text string) (mistake, fix string) {
			if _, _, ok := directory.SplitAddress(text); !ok {
				return cannotBe("listen", text), `write HOST:PORT, or ":7400" for every interface`
			}
			c.Listen = text
			return "", ""
		}},
		{name: "advertise", set: func(c *Config, text string) (mistake, fix string) {
			if host, port, ok := directory.SplitAddress(text); !ok || port == 0 || host == "" || net.ParseIP(host).IsUnspecified() {
				return cannotBe("advertise", text), "write the HOST:PORT that other sites can dial"
			}
			c.Advertise = text
			return "", ""
		}},
		{name: "durability", set: func(c *Config, text string) (mistake, fix string) {
			if !message.Durability(text).Known() {
				return cannotBe("durability", text), `write "sync", "relaxed" or "transient"`
			}
			c.Durability = text
			return "", ""
		}},
		{name: "sync_delay", read: func(c *Config, value tomlfile.Value) {
			var given bool
			if c.SyncDelay, given = value.Duration(); given && (c.SyncDelay <= 0 || c.SyncDelay > maxSyncDelay) {
				value.Report("sync_delay must be above zero and at most a minute", `write a time such as "1s"`)
			}
		}},
		{name: "sync_bytes", read: func(c *Config, value tomlfile.Value) {
			var given bool
			if c.SyncBytes, given = value.Size(); given && c.SyncBytes <= 0 {
				value.Report("sync_bytes must be above zero", `write a size such as "1MiB"`)
			}
		}},
	}
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

func limitSettings() []setting {
	return []setting{{name: "limit", read: func(c *Config, value tomlfile.Value) { c.Limits = topology.ReadLimits(value) }}}
}
