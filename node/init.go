package node

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/directory"
	"github.com/ferrymq/ferry/topology"
)

const settingsTemplate = `# Settings of the machine that runs site %q. All else is in the topology.
# Flags of "ferry run" override FERRY_* variables, which override this file.

# The UDP and TCP address for links and gossip. Default: the port of the site's address,
# on every interface, or on loopback alone if that address is a loopback one.
# listen = ":7400"

# Where other sites dial this one, if it has moved. Default: the site's address.
# advertise = "new-host.example.com:7400"

# For messages and queues that choose none: "sync" confirms after fsync; "relaxed"
# confirms at once and syncs within sync_delay; "transient" is lost at a restart.
# durability = "sync"
# sync_delay = "200ms"

# Client listeners: "HOST:PORT" or "off". The guest user works from loopback only.
amqp = %q
mqtt = %q
http = %q
`

// SiteFolder is the folder of a site or of one of its replicas, and where that will take clients.
type SiteFolder struct {
	Site    string `json:"site"`
	Replica string `json:"replica,omitempty"`
	Dir     string `json:"dir"`
	Created bool   `json:"created"` // by this call, not by an earlier one
	AMQP    string `json:"amqp"`
	MQTT    string `json:"mqtt"`
	HTTP    string `json:"http"`
}

// Init writes out/operator and, for each site that has none, a folder with its
// identity and a node.toml. It overwrites nothing. Where every address in the
// topology is a loopback one, it gives each site client ports of its own.
// If some sites are named, the others get no folder, and can join by invitation.
func Init(t *topology.Topology, out string, only ...string) ([]SiteFolder, error) {
	earlier, err := earlierConfigs(out)
	if err != nil {
		return nil, err
	}
	created, err := federation.Init(t, out, only...)
	if err != nil {
		return nil, err
	}
	ports := newPortPlan(t, earlier)
	var folders []SiteFolder
	for _, folder := range siteFolders(t, out, earlier) {
		config, exists := earlier[filepath.Base(folder.Dir)]
		folder.AMQP, folder.MQTT, folder.HTTP = config.AMQP, config.MQTT, config.HTTP
		folder.Created = slices.Contains(created, filepath.Base(folder.Dir))
		if len(only) > 0 && !slices.Contains(only, folder.Site) {
			continue
		}
		if !exists {
			folder.AMQP, folder.MQTT, folder.HTTP = ports.next()
			err := writeSettings(folder)
			if errors.Is(err, fs.ErrNotExist) {
				continue // made by an earlier run, and since moved to its machine
			} else if err != nil {
				return nil, err
			}
		}
		folders = append(folders, folder)
	}
	return folders, nil
}

// siteFolders names the folder of each machine. The first replica of a site that has grown keeps the site's folder.
func siteFolders(t *topology.Topology, out string, earlier map[string]Config) (folders []SiteFolder) {
	for _, site := range t.Sites() {
		if len(site.Replicas) == 0 {
			folders = append(folders, SiteFolder{Site: site.Name, Dir: filepath.Join(out, site.Name)})
		}
		for i, replica := range site.Replicas {
			name := topology.ReplicaFolder(site.Name, replica.Name)
			if _, grown := earlier[site.Name]; grown && i == 0 {
				if _, err := os.Stat(filepath.Join(out, name)); err != nil {
					name = site.Name
				}
			}
			folders = append(folders, SiteFolder{Site: site.Name, Replica: replica.Name, Dir: filepath.Join(out, name)})
		}
	}
	return folders
}

// earlierConfigs reads the settings in every folder under out, retired sites' included.
func earlierConfigs(out string) (map[string]Config, error) {
	entries, err := os.ReadDir(out)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read the network's folder: %w", err)
	}
	configs := map[string]Config{}
	for _, entry := range entries {
		dir := filepath.Join(out, entry.Name())
		if _, err := os.Stat(filepath.Join(dir, settingsFile)); err != nil {
			continue
		}
		config, err := LoadConfig(dir)
		if err != nil {
			return nil, err
		}
		config.AMQP, config.HTTP = cmp.Or(config.AMQP, defaultAMQP), cmp.Or(config.HTTP, defaultHTTP)
		config.MQTT = cmp.Or(config.MQTT, DefaultMQTT)
		configs[entry.Name()] = config
	}
	return configs, nil
}

func writeSettings(folder SiteFolder) error {
	file, err := os.OpenFile(filepath.Join(folder.Dir, settingsFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, settingsTemplate, folder.Site, folder.AMQP, folder.MQTT, folder.HTTP)
	if err = errors.Join(err, file.Close()); err != nil {
		os.Remove(file.Name()) // a later run would keep the torn file
	}
	return err
}

// portPlan deals out client ports. It never probes the machine, so the same commands give the same ports.
type portPlan struct {
	oneMachine bool
	taken      map[int]bool
	step       int // no smaller one is free
}

func newPortPlan(t *topology.Topology, earlier map[string]Config) *portPlan {
	plan := &portPlan{oneMachine: true, taken: map[int]bool{}}
	for _, site := range t.Sites() {
		for _, address := range site.Addresses() {
			if host, _, _ := directory.SplitAddress(address); !isLoopback(host) {
				plan.oneMachine = false
			}
			plan.take(address)
		}
	}
	for _, config := range earlier {
		plan.take(config.AMQP, config.MQTT, config.HTTP)
	}
	return plan
}

func (p *portPlan) take(addresses ...string) {
	for _, address := range addresses {
		if _, port, ok := directory.SplitAddress(address); ok {
			p.taken[port] = true
		}
	}
}

// next returns the defaults, moved up together until all three ports are unused.
func (p *portPlan) next() (amqp, mqtt, http string) {
	for ; ; p.step++ {
		addresses, free := []string{defaultAMQP, DefaultMQTT, defaultHTTP}, true
		for i, address := range addresses {
			host, port, _ := directory.SplitAddress(address)
			addresses[i], free = fmt.Sprintf("%s:%d", host, port+p.step), free && !p.taken[port+p.step]
		}
		if free || !p.oneMachine {
			p.take(addresses...)
			return addresses[0], addresses[1], addresses[2]
		}
	}
}
