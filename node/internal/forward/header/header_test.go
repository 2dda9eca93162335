package header

import (
	"reflect"
	"testing"

	"github.com/ferrymq/ferry/node/internal/retained"
)

var longHeader = Header{
	Vhost: "/", Entries: []Stop{{Site: "hub", Name: "amq.topic"}}, Past: []Stop{{Site: "b", Name: "amq.topic"}}, Homes: []Stop{{Site: "hub", Name: "q"}}, Unfed: []Stop{{Site: "b", Name: "q"}},
	Shovels: []Stop{{Site: "b", Name: "s"}}, Record: Stop{Site: "b", Name: "id"}, Revision: retained.Revision{Number: 7, Site: "b"},
	ID: 9, Arbiters: []Stop{{Site: "hub"}}, Delayed: true,
}

func FuzzHeader(f *testing.F) {
	f.Add(longHeader.Append(nil))
	f.Add(longHeader.AsWork("q").Append(nil))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		read, err := Decode(encoded)
		if err != nil {
			return
		}
		if read.Revision.Number == 0 {
			read.Revision.Site = ""
		}
		if again, err := Decode(read.Append(nil)); err != nil || !reflect.DeepEqual(again, read) {
			t.Errorf("%+v came back as %+v, %v", read, again, err)
		}
	})
}
