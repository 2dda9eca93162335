//go:build interop

package interop

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"testing"
)

// mqttBroker is the port of one on loopback.
type mqttBroker string

func portOf(address string) mqttBroker { return mqttBroker(strings.TrimPrefix(address, "127.0.0.1:")) }

func startFerryForMQTT(t *testing.T) mqttBroker {
	address := freeAddresses(t, 1)[0]
	start(t, t.TempDir(), nil, absolute(t, *ferryProgram), "run", "--amqp", "off", "--http", "off", "--mqtt", address).awaitListener(t, address)
	return portOf(address)
}

// call runs mosquitto_pub or mosquitto_sub, which find no settings file in an empty folder.
func (b mqttBroker) call(t *testing.T, input, line string) string {
	t.Helper()
	words := strings.Fields(line)
	return run(t, []string{"XDG_CONFIG_HOME=" + t.TempDir()}, input, "mosquitto_"+words[0], append([]string{"-h", "127.0.0.1", "-p", string(b)}, words[1:]...)...)
}

func (b mqttBroker) prints(t *testing.T, line, want string) {
	t.Helper()
	if got := b.call(t, "", line+" -W 60"); got != want {
		t.Errorf("mosquitto_%s printed\n%s\nand not\n%s", line, got, want)
	}
}

func TestMosquittosClients(t *testing.T) {
	ferry := startFerryForMQTT(t)
	for _, version := range []string{"311", "5"} {
		session := fmt.Sprintf("sub -V %s -c -i s%[1]s -q 2 -t v%[1]s/+ ", version)
		ferry.call(t, "", session+"-E")
		ferry.call(t, "one\ntwo\n", fmt.Sprintf("pub -V %s -q 1 -t v%[1]s/a.b -l", version))
		ferry.call(t, "", fmt.Sprintf("pub -V %s -q 2 -t v%[1]s/c -m three", version))
		ferry.prints(t, session+"-C 3 -F %t,%q,%p", fmt.Sprintf("v%s/a.b,1,one\nv%[1]s/a.b,1,two\nv%[1]s/c,2,three\n", version))
	}
	ferry.call(t, "", "pub -V 5 -q 1 -r -t state -m on -D publish user-property k v -D publish content-type text/plain -D publish response-topic re/1")
	ferry.prints(t, "sub -V 5 -t # -C 1 -F %t,%r,%P,%C,%R,%S,%p -D subscribe subscription-identifier 7", "state,1,k:v,text/plain,re/1,7,on\n")
}

const mosquittoBridge = `listener %s 127.0.0.1
allow_anonymous true
user %s
connection shop
address 127.0.0.1:%s
bridge_protocol_version %s
remote_clientid shop
topic both/# both 2
`

func TestMosquittoBridge(t *testing.T) {
	self, err := user.Current()
	must(t, err)
	for _, version := range []string{"mqttv311", "mqttv50"} {
		t.Run(version, func(t *testing.T) {
			ferry, address, config := startFerryForMQTT(t), freeAddresses(t, 1)[0], filepath.Join(t.TempDir(), "mosquitto.conf")
			mosquitto := portOf(address)
			must(t, os.WriteFile(config, fmt.Appendf(nil, mosquittoBridge, mosquitto, self.Username, ferry, version), 0o600))
			ferry.call(t, "", "pub -q 1 -r -t both/ready -m yes")
			bridge := start(t, t.TempDir(), nil, "/usr/sbin/mosquitto", "-c", config)
			bridge.awaitListener(t, address)
			mosquitto.prints(t, "sub -t both/ready -C 1", "yes\n")

			// Each side must get each message once: an echo would take the place of the next.
			const session = "sub -c -i watcher -q 1 -t both/news "
			ferry.call(t, "", session+"-E")
			mosquitto.call(t, "", session+"-E")
			for i, from := range []mqttBroker{mosquitto, ferry, mosquitto, ferry} {
				from.call(t, "", fmt.Sprint("pub -q 2 -t both/news -m ", i))
				ferry.prints(t, session+"-C 1", fmt.Sprintln(i))
				mosquitto.prints(t, session+"-C 1", fmt.Sprintln(i))
			}
			ferry.prints(t, "sub -t $SYS/broker/connection/shop/state -C 1", "1\n")
		})
	}
}
