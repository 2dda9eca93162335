package rpc

import (
	"bytes"
	"compress/flate"
	"errors"
	"strings"
	"testing"
)

func TestAReplyCannotInflatePastItsLimit(t *testing.T) {
	t.Parallel()
	bomb := bytes.NewBuffer([]byte{deflatedJSON})
	w, err := flate.NewWriter(bomb, flate.BestSpeed)
	if err == nil {
		_, err = w.Write(make([]byte, maxInflatedBytes+1))
	}
	if err = errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	if err := unpack(bomb.Bytes(), new(any)); !errors.Is(err, errTooLong) {
		t.Errorf("got %v", err)
	}
}

func FuzzBody(f *testing.F) {
	type body struct{ Release string }
	for _, release := range []string{"1", strings.Repeat("long", deflateFromBytes)} {
		packed, err := pack(body{release})
		if err != nil {
			f.Fatal(err)
		}
		f.Add(packed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var report, again body
		if unpack(data, &report) != nil {
			return
		}
		if packed, err := pack(report); err == nil && (unpack(packed, &again) != nil || again.Release != report.Release) {
			t.Fatalf("%+v came back as %+v", report, again)
		}
	})
}
