package signingtest

import (
	"testing"

	"github.com/ferrymq/ferry/federation/internal/signing"
)

func TestOneNameHasOneKey(t *testing.T) {
	if !Signer("b", "a").Verify("a", signing.Batch, nil, Signer("a").Sign(signing.Batch, nil)) || Keys("a")["a"][0].Equal(Keys("b")["b"][0]) {
		t.Error("keys do not follow from names")
	}
}
