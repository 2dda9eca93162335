package signing_test

import (
	"testing"

	"github.com/ferrymq/ferry/federation/internal/signing"
	"github.com/ferrymq/ferry/federation/internal/signing/signingtest"
)

func TestASignatureHoldsForOneSitePurposeAndStatement(t *testing.T) {
	statement, reader := []byte("so"), signingtest.Signer("c", "a", "b")
	signature := signingtest.Signer("a").Sign(signing.Floor, statement)
	if !reader.Verify("a", signing.Floor, statement, signature) || !reader.Accepts("a", signing.KeyID(signature)) {
		t.Fatal("a true signature is refused")
	}
	for name, accepted := range map[string]bool{
		"another site":       reader.Verify("b", signing.Floor, statement, signature),
		"another site's key": reader.Accepts("b", signing.KeyID(signature)),
		"another purpose":    reader.Verify("a", signing.Batch, statement, signature),
		"another statement":  reader.Verify("a", signing.Floor, []byte("not so"), signature),
		"a part":             reader.Verify("a", signing.Floor, statement, signature[:3]),
		"none":               reader.Accepts("a", signing.KeyID(nil)),
	} {
		if accepted {
			t.Errorf("%s is accepted", name)
		}
	}
}

func TestAnyOfASitesKeysSpeaksForItUntilItIsDropped(t *testing.T) {
	keys, reader := signingtest.Keys("old", "new"), signingtest.Signer("c")
	signature := signingtest.Signer("old").Sign(signing.Batch, nil)
	reader.SetKeys(signing.Keys{"a": append(keys["new"], keys["old"]...)})
	if !reader.Verify("a", signing.Batch, nil, signature) {
		t.Error("the second key is refused")
	}
	reader.SetKeys(signing.Keys{"a": keys["new"]})
	if reader.Verify("a", signing.Batch, nil, signature) {
		t.Error("a dropped key is accepted")
	}
}
