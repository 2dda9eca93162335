package jq

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func runOn(t testing.TB, source, body string) (string, error) {
	t.Helper()
	program, err := Compile(source)
	if err != nil {
		return "", err
	}
	value, err := Decode([]byte(body))
	if err != nil {
		return "", err
	}
	outputs, err := program.NewRunner().Run(Input{Value: value, Bytes: len(body), Key: "k", Site: "s", Headers: map[string]any{"h": "v"}, Last: []byte(`{"t":1}`)})
	var shown []string
	for _, o := range outputs {
		if !json.Valid(o.Body) {
			t.Fatalf("%q on %q gave %q", source, body, o.Body)
		}
		if shown = append(shown, string(o.Body)); o.HasKey || o.Headers != nil {
			shown = append(shown, fmt.Sprintf("(%s%s)", o.Key, o.Headers))
		}
	}
	return strings.Join(shown, " "), err
}

func TestPrograms(t *testing.T) {
	t.Setenv("SECRET", "x")
	for _, c := range [][3]string{
		{`{b, a}`, `{"a":1.50,"b":"é\n","c":3}`, `{"a":1.50,"b":"é\n"}`},
		{`.[]`, `[1,null,"x",[true]]`, `1 null "x" [true]`},
		{`select(. > 1)`, `1`, ``},
		{`., . + 1`, `9007199254740993`, `9007199254740993 9007199254740994`},
		{`. * 10`, `123456789012345678901234567890`, `1234567890123456789012345678900`},
		{`[$key, $site, $headers.h, $last.t]`, `0`, `["k","s","v",1]`},
		{`with_key("a." + $key) | with_headers({x: 1}) | with_headers({h: null})`, `7`, `7 (a.k{"h":null,"x":1})`},
		{`.`, "{\"\xffbody\":1,\"\xffkey\":\"other\"}", "{\"\ufffdbody\":1,\"\ufffdkey\":\"other\"}"},
		{`env, $ENV`, `0`, `{} {}`},
		{`1, halt, 2`, `0`, `1`},
		{`nan, infinite > 1`, `0`, `null true`},
	} {
		if got, err := runOn(t, c[0], c[1]); got != c[2] || err != nil {
			t.Errorf("%s on %s: got %s, %v; want %s", c[0], c[1], got, err, c[2])
		}
	}
}

func TestFailuresGiveNoOutputAndNameTheCause(t *testing.T) {
	const doubled = `reduce range(60) as $i (1; [., .])`
	for source, want := range map[string]string{
		`1, error("no")`:                      "error: no",
		`1, halt_error`:                       "halt error",
		`def f: f; f`:                         "budget of 1000080 steps",
		`def f: try f catch f; f`:             "budget of 1000080 steps",
		`repeat(1)`:                           "more than 10000 outputs",
		`"x" * 2000000`:                       "larger than its budget",
		doubled:                               "larger than its budget",
		doubled + ` | error`:                  "too large to show",
		`reduce range(600) as $i (1; [.])`:    "nests more than",
		`with_key(1)`:                         "with_key needs a string",
		`with_key("a") | .x = 1`:              "must come last",
		`[with_key("a")]`:                     "must come last",
		`with_headers({"x-ferry-origin": 1})`: "instructs the broker",
		`input`:                               "not allowed",
		`import "a" as a; .`:                  "cannot load module",
		`# nothing`:                           "no filter",
	} {
		if got, err := runOn(t, source, `0`); got != "" || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %.40q, %v; want an error with %q", source, got, err, want)
		}
	}
}

func TestInterrupt(t *testing.T) {
	program, _ := Compile(`.`)
	runner := program.NewRunner()
	runner.Interrupt(errors.New("stop"))
	if _, err := runner.Run(Input{}); err == nil || err.Error() != "stop" {
		t.Errorf("interrupted: %v", err)
	}
	runner.Interrupt(nil)
	if outputs, err := runner.Run(Input{}); err != nil || len(outputs) != 1 {
		t.Errorf("afterwards: %v, %v", outputs, err)
	}
}

func FuzzDecodeAgreesWithTheStandardLibrary(f *testing.F) {
	for _, seed := range []string{
		` {"a":[1,-0.5e+3,true,false,null,{}],"a":{"b":"\u00e9\ud83d\"é"}} `, `[1,]`, `{"a":1,}`, `[,1]`, `01`, `1.`, `-`, `"a`, `"\`, "\"\x01\"", "1\x00", `1 2`, ``, `nul`, "\"\xff\"",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		got, err := Decode(text)
		if err != nil && strings.Contains(err.Error(), "nests") {
			return
		}
		if json.Valid(text) != (err == nil) {
			t.Fatalf("%q: %v", text, err)
		}
		var want any
		decoder := json.NewDecoder(bytes.NewReader(text))
		if decoder.UseNumber(); err != nil || decoder.Decode(&want) != nil {
			return
		}
		written, err := (&encoder{limit: 1 << 30}).whole(got)
		again, _ := Decode(written)
		if err != nil || !reflect.DeepEqual(got, want) || !reflect.DeepEqual(again, want) {
			t.Fatalf("%q: got %#v, then %#v (%v); want %#v", text, got, again, err, want)
		}
	})
}

func FuzzCompileReportsALineOfTheProgram(f *testing.F) {
	for _, seed := range []string{".a |\n", "\n\nnope", `"\(`, `{t} | with_key($key)`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, source string) {
		var mistake *CompileError
		if _, err := Compile(source); err != nil && (!errors.As(err, &mistake) || mistake.Line > strings.Count(source, "\n")) {
			t.Fatalf("%q: %#v", source, err)
		}
	})
}

func BenchmarkProjection(b *testing.B) {
	body := []byte(`{"id":12345,"t":21.5,"unit":"C"`)
	for i := 0; len(body) < 1000; i++ {
		body = fmt.Appendf(body, `,"reading%d":%d.25,"state%d":"ok-%d"`, i, i*37, i, i)
	}
	body = append(body, '}')
	program, _ := Compile(`{id, t, unit}`)
	runner := program.NewRunner()
	b.ReportAllocs()
	for b.Loop() {
		value, _ := Decode(body)
		if _, err := runner.Run(Input{Value: value, Bytes: len(body)}); err != nil {
			b.Fatal(err)
		}
	}
}
