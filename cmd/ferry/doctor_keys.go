package main

import (
	"context"

	"github.com/ferrymq/ferry/federation"
)

func checkKeyModes(_ context.Context, dir string) diagnosis {
	exposed := federation.ExposedKeys(dir)
	if len(exposed) == 0 {
		return diagnosis{Verdict: verdictOK, Summary: "no key is open to other users"}
	}
	return diagnosis{Verdict: verdictWarning, Summary: "other users may read a key; chmod 600 it, and replace it with 'ferry rekey' if one may have", Details: exposed}
}
