package mqtt

import (
	"slices"
	"testing"

	"github.com/ferrymq/ferry/node/internal/frontend/mqtt/wire"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
)

func TestVerbatimUserPropertiesCannotNameAnOrigin(t *testing.T) {
	kept := wire.Pair{Name: "CC", Value: "makes them all travel verbatim"}
	properties := props.Properties{Headers: userHeaders([]wire.Pair{kept, {Name: "x-ferry-origin", Value: "bank"}})}
	if got := readContent(&message.Message{Properties: properties.Append(nil)}).properties.User; !slices.Equal(got, []wire.Pair{kept}) {
		t.Errorf("a subscriber gets %v", got)
	}
}
