package main

import (
	"encoding/json"
	"errors"
	"math"
	"strings"
	"syscall"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

const localQueues = `
[[queue]]
name = "jobs"

[[queue]]
name = "tiny"
max_length = 2
`

func TestSubTakesOnlyWhatItPrints(t *testing.T) {
	t.Parallel()
	site := newNetwork(t, "two-sites.toml", localQueues).site("edge").start()
	site.ferry("pub", "--queue", "jobs", "--count", "600", "job {n}").exits(0).logs("600 messages confirmed")
	site.receives("jobs", "job 1", "job 2")
	site.ferry("sub", "--queue", "jobs", "--count", "300").exits(0).prints("job 3\n", "job 302\n")
	site.ferry("sub", "--queue", "jobs", "--count", "1", "--json").exits(0).prints(`"redelivered":false`, `"body":"job 303"`)

	var stderr strings.Builder
	if status := execute([]string{"sub", "--queue", "jobs", "--node", "amqp://" + site.amqp}, nil, fullDisk{}, &stderr); status != 1 {
		t.Errorf("with nowhere to print: status %d, %s", status, &stderr)
	}
	site.receives("jobs", "job 304")

	endless := site.ferry("sub", "--queue", "jobs").start()
	endless.awaitOutput(&endless.stdout, "job 600\n")
	endless.signal(syscall.SIGTERM).exits(0)
	site.ferry("sub", "--queue", "jobs", "--count", "1", "--timeout", "50ms").exits(1).logs("only 0 of 1").printsOnly("")
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("no space left") }

func TestPubAndSubSayWhatWentWrong(t *testing.T) {
	t.Parallel()
	site := newNetwork(t, "two-sites.toml", localQueues).site("edge").start()
	site.ferry("pub", "--queue", "missing", "x").exits(1).logs("unroutable", `"missing"`, "0 of 1")
	site.ferry("pub", "--exchange", "amq.topic", "--key", "k", "x").exits(1).logs("unroutable")
	site.ferry("pub", "--exchange", "missing", "--count", "5000", "x").exits(1).logs("NOT_FOUND")
	site.ferry("pub", "--queue", "tiny", "a", "b", "c").exits(1).logs("refused", "2 of 3")
	site.ferry("pub", "--queue", "jobs").reading("ok\n"+strings.Repeat("x", maxLineBytes)).exits(1).logs("16.0 MiB", "1 of 1")
	site.ferry("sub", "--queue", "missing").exits(1).logs("NOT_FOUND")
	for target, status := range map[string]int{"amqp://guest:secret@" + site.amqp: 1, "amqp://guest:secret@127.0.0.1:port": 2} {
		if p := site.ferry("sub", "--queue", "jobs", "--node", target).exits(status); strings.Contains(p.stderr.String(), "secret") {
			t.Errorf("the password is shown: %s", p)
		}
	}

	orphan := site.ferry("sub", "--queue", "jobs").start()
	orphan.awaitOutput(&orphan.stdout, "ok")
	site.kill()
	orphan.exits(1).logs("lost")
}

func TestSubWatchesAnExchange(t *testing.T) {
	t.Parallel()
	site := startStandalone(t)
	watcher := site.ferry("sub", "--exchange", "amq.topic", "--key", "door.*", "--key", "lift.#", "--count", "2", "--json").start()
	watcher.awaitOutput(&watcher.stderr, "watching")
	site.ferry("pub", "--exchange", "amq.topic", "--key", "door.open", "--header", "floor=4", "--header", "id=007", "--content-type", "text/plain", "{n} ü").exits(0)
	site.ferry("pub", "--exchange", "amq.topic", "--key", "lift").reading("\xff\x00\n").exits(0)
	watcher.exits(0).printsOnly(
		`{"exchange":"amq.topic","key":"door.open","redelivered":false,"content_type":"text/plain","headers":{"floor":4,"id":"007"},"body":"{n} ü"}` + "\n" +
			`{"exchange":"amq.topic","key":"lift","redelivered":false,"headers":{},"body_base64":"/wA="}` + "\n")
}

func TestEveryHeaderCanBePrinted(t *testing.T) {
	got, err := json.Marshal(jsonValue(amqp.Table{"odd": []any{math.NaN(), float32(math.Inf(-1)), amqp.Decimal{Scale: 2, Value: 150}}}))
	if want := `{"odd":["NaN","-Inf",1.5]}`; err != nil || string(got) != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}
