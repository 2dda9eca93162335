package workload

import (
	"encoding/json"
	"math/rand/v2"
	"testing"

	"github.com/klauspost/compress/zstd"
)

func TestBodiesHaveTheirSize(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for size := range 2000 {
		noise, text := appendBody(nil, size, true, random), appendBody(nil, size, false, random)
		if len(noise) != size || len(text) != size || size >= 10 && !json.Valid(text) {
			t.Fatalf("size %d: %d bytes of noise, and %q", size, len(noise), text)
		}
	}
}

func TestBodiesAreHardToCompress(t *testing.T) {
	encoder, err := zstd.NewWriter(nil)
	if err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(1, 1))
	for noise, most := range map[bool]float64{true: 1, false: 3} {
		var batch []byte
		for range 64 {
			batch = append(batch, appendBody(nil, 1024, noise, random)...)
		}
		if ratio := float64(len(batch)) / float64(len(encoder.EncodeAll(batch, nil))); ratio > most {
			t.Errorf("noise %t: compresses %.1f times", noise, ratio)
		}
	}
}
