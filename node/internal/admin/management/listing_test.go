package management

import (
	"encoding/json"
	"net/http/httptest"
	"net/url"
	"testing"
)

func TestAListingRendersOnlyWhatItSends(t *testing.T) {
	t.Parallel()
	things, rendered := make([]int, 2*maxPageSize+1), 0
	render := func(int) object {
		rendered++
		return object{"name": "n", "other": 1}
	}
	if _, err := list(&request{query: url.Values{"page": {"2"}, "page_size": {"10"}}}, things, render); err != nil || rendered != 10 {
		t.Fatalf("a page of 10 rendered %d things: %v", rendered, err)
	}
	for _, count := range []int{0, 1, len(things)} {
		rendered = 0
		answer, err := list(&request{query: url.Values{"columns": {"name"}}}, things[:count], render)
		if err != nil || rendered != 0 {
			t.Fatalf("%d things were rendered before any was sent: %v", rendered, err)
		}
		sent := httptest.NewRecorder()
		answer.(stream).write(sent)
		var items []object
		if err := json.Unmarshal(sent.Body.Bytes(), &items); err != nil || items == nil || len(items) != count || count > 0 && len(items[count-1]) != 1 {
			t.Fatalf("%d of %d items were sent: %v", len(items), count, err)
		}
	}
}
