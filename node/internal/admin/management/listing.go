package management

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"math"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/translate"
)

const (
	defaultPageSize = 100
	maxPageSize     = 500
	maxFilterBytes  = 1024
	maxColumnsBytes = 4096
)

// list answers with things as the query asks: sorted, filtered, paged and cut down to columns.
// A rendered thing takes kilobytes, so no more than a page of them is kept at a time.
func list[T any](r *request, things []T, render func(T) object) (any, error) {
	reverse, badReverse := r.flag("sort_reverse")
	if err := cmp.Or(badReverse, r.keepColumns(nil)); err != nil {
		return nil, err
	}
	order := make([]int, len(things))
	for i := range order {
		order[i] = i
	}
	item := func(i int) object { return render(things[i]) }
	if r.query.Has("sort") {
		path, keys := strings.Split(r.query.Get("sort"), "."), make([]any, len(things))
		for i := range keys {
			keys[i] = valueAt(item(i), path)
		}
		slices.SortFunc(order, func(a, b int) int { return cmp.Or(compare(keys[a], keys[b]), a-b) })
	}
	if reverse {
		slices.Reverse(order)
	}
	if r.query.Has("page") {
		return r.page(order, item)
	}
	return stream(func(yield func([]object) bool) {
		for chunk := range slices.Chunk(order, maxPageSize) {
			if !yield(r.renderAll(chunk, item)) {
				return
			}
		}
	}), nil
}

func (r *request) renderAll(order []int, item func(int) object) []object {
	items := make([]object, len(order))
	for i, at := range order {
		items[i] = item(at)
	}
	_ = r.keepColumns(items) // list has checked the columns
	return items
}

// stream is a JSON array that is rendered as it is sent.
type stream iter.Seq[[]object]

func (s stream) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	out, separator := httpapi.Timed{ResponseWriter: w}, byte('[')
	for items := range s {
		encoded, err := json.Marshal(items)
		if err != nil {
			return
		}
		encoded[0], separator = separator, ','
		if _, err := out.Write(encoded[:len(encoded)-1]); err != nil {
			return // the caller has gone
		}
	}
	end := "]\n"
	if separator == '[' {
		end = "[]\n"
	}
	_, _ = io.WriteString(out, end) // as above
}

// first answers with the one thing that a path names.
func first[T any](r *request, things []T, render func(T) object) (any, error) {
	if len(things) == 0 {
		return nil, errNotFound
	}
	return r.single(render(things[0]))
}

func (r *request) single(item object) (any, error) {
	items := []object{item}
	err := r.keepColumns(items)
	return items[0], err
}

func (r *request) page(order []int, item func(int) object) (any, error) {
	page, badPage := translate.Whole(r.query.Get("page"), 1, math.MaxInt32)
	size, badSize := translate.Whole(cmp.Or(r.query.Get("page_size"), fmt.Sprint(defaultPageSize)), 1, maxPageSize)
	if err := cmp.Or(badPage, badSize); err != nil {
		return nil, fail(http.StatusBadRequest, "invalid_pagination_parameters", "Invalid pagination parameters: "+err.Error())
	}
	wanted, err := r.nameFilter()
	if err != nil {
		return nil, err
	}
	total := len(order)
	if r.query.Get("name") != "" {
		order = slices.DeleteFunc(order, func(i int) bool {
			name, _ := item(i)["name"].(string)
			return !wanted.MatchString(name)
		})
	}
	count := int64(len(order))
	pages := (count + size - 1) / size
	if page > max(pages, 1) {
		return nil, fail(http.StatusBadRequest, "page_out_of_range", fmt.Sprintf("Page out of range, page: %d page size: %d, len: %d", page, size, count))
	}
	items := r.renderAll(order[(page-1)*size:min(page*size, count)], item)
	return object{
		"items": items, "item_count": len(items), "filtered_count": count, "total_count": total, "page": page, "page_size": size, "page_count": pages,
	}, nil
}

func (r *request) nameFilter() (*regexp.Regexp, error) {
	pattern := r.query.Get("name")
	isPattern, err := r.flag("use_regex")
	switch {
	case err != nil:
		return nil, err
	case len(pattern) > maxFilterBytes:
		return nil, fmt.Errorf("name is over the limit of %d bytes", maxFilterBytes)
	case !isPattern:
		pattern = regexp.QuoteMeta(pattern)
	}
	return regexp.Compile("(?i)" + pattern)
}

// keepColumns replaces each item with its wanted fields. A dot in a column leads into an object.
func (r *request) keepColumns(items []object) error {
	columns := r.query.Get("columns")
	if columns == "" {
		return nil
	}
	if len(columns) > maxColumnsBytes {
		return fmt.Errorf("columns is over the limit of %d bytes", maxColumnsBytes)
	}
	var paths [][]string
	for column := range strings.SplitSeq(columns, ",") {
		paths = append(paths, strings.Split(column, "."))
	}
	for i, item := range items {
		items[i] = object{}
		for _, path := range paths {
			copyAt(items[i], item, path)
		}
	}
	return nil
}

func copyAt(to, from object, path []string) {
	value, present := from[path[0]]
	inner, nested := value.(object)
	switch {
	case present && len(path) == 1:
		to[path[0]] = value
	case nested:
		if to[path[0]] == nil {
			to[path[0]] = object{}
		}
		into, _ := to[path[0]].(object)
		copyAt(into, inner, path[1:])
	}
}

func valueAt(value any, path []string) any {
	for _, name := range path {
		within, _ := value.(object)
		value = within[name]
	}
	return value
}

// compare puts what is absent first, and numbers in their own order.
func compare(a, b any) int {
	x, y := reflect.ValueOf(a), reflect.ValueOf(b)
	switch {
	case a == nil || b == nil:
		return cmp.Compare(x.Kind(), y.Kind())
	case x.Kind() == reflect.String && y.Kind() == reflect.String:
		return cmp.Compare(x.String(), y.String())
	case x.CanInt() && y.CanInt():
		return cmp.Compare(x.Int(), y.Int())
	case x.CanFloat() && y.CanFloat():
		return cmp.Compare(x.Float(), y.Float())
	}
	return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b))
}
