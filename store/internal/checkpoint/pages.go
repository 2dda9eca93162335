package checkpoint

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"os"
)

// The layout of version 2 of bbolt's file, which is in the machine's byte order.
const (
	boltMagic       = 0xED0CDAED
	boltVersion     = 2
	pageHeaderBytes = 16
	elementBytes    = 16
	branchPage      = 0x01
	leafPage        = 0x02
	freelistPage    = 0x10
	bucketElement   = 0x01
	maxTreeDepth    = 32
)

var (
	native      = binary.NativeEndian
	errBadPages = errors.New("its pages do not form a tree")
)

// walker reads a bbolt file with plain reads. bbolt trusts its pages: a loop
// among them overflows the stack, which no recover catches, and a wrong free
// list makes it overwrite live data. Reading this way also keeps a large index
// out of the process's resident memory.
type walker struct {
	file    *os.File
	claimed []bool // one for each page in use
	buffers [maxTreeDepth + 1][]byte
	visit   func(bucket string, key, value []byte) error
}

// walkFile checks the structure of a file and visits the items of its top-level buckets.
func walkFile(path string, visit func(bucket string, key, value []byte) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	meta, err := newestMeta(file)
	if err != nil {
		return err
	}
	root, freelist, pages := native.Uint64(meta[16:]), native.Uint64(meta[32:]), native.Uint64(meta[40:])
	if pages < 4 || pages > uint64(info.Size()/pageBytes) {
		return errors.New("it is cut short")
	}
	w := &walker{file: file, claimed: make([]bool, pages), visit: visit}
	w.claimed[0], w.claimed[1] = true, true
	// An offset that points outside its page panics, and guard reports that.
	return guard(func() error {
		if err := w.freelist(freelist); err != nil {
			return err
		}
		return w.tree(root, 0, "", nil, nil)
	})
}

func newestMeta(file *os.File) (newest []byte, err error) {
	both := make([]byte, 2*pageBytes)
	if _, err := file.ReadAt(both, 0); err != nil {
		return nil, fmt.Errorf("read its meta pages: %w", err)
	}
	for _, meta := range [][]byte{both[pageHeaderBytes:], both[pageBytes+pageHeaderBytes:]} {
		sum := fnv.New64a()
		_, _ = sum.Write(meta[:56])
		valid := native.Uint32(meta) == boltMagic && native.Uint32(meta[4:]) == boltVersion &&
			native.Uint32(meta[8:]) == pageBytes && native.Uint64(meta[56:]) == sum.Sum64()
		if valid && (newest == nil || native.Uint64(meta[48:]) > native.Uint64(newest[48:])) {
			newest = meta
		}
	}
	if newest == nil {
		return nil, errors.New("neither meta page is valid")
	}
	return newest, nil
}

func (w *walker) claim(id uint64) bool {
	if id >= uint64(len(w.claimed)) || w.claimed[id] {
		return false
	}
	w.claimed[id] = true
	return true
}

// read returns a page with its overflow, valid until the next read at that depth.
func (w *walker) read(id uint64, depth int) ([]byte, error) {
	if depth > maxTreeDepth || !w.claim(id) {
		return nil, errBadPages
	}
	page := append(w.buffers[depth][:0], make([]byte, pageBytes)...)
	if _, err := w.file.ReadAt(page, int64(id)*pageBytes); err != nil {
		return nil, err
	}
	if native.Uint64(page) != id {
		return nil, errBadPages
	}
	overflow := uint64(native.Uint32(page[12:]))
	for i := range overflow {
		if !w.claim(id + 1 + i) {
			return nil, errBadPages
		}
	}
	page = append(page, make([]byte, overflow*pageBytes)...)
	w.buffers[depth] = page
	_, err := w.file.ReadAt(page[pageBytes:], int64(id+1)*pageBytes)
	return page[:len(page):len(page)], err
}

func (w *walker) freelist(id uint64) error {
	page, err := w.read(id, 0)
	if err != nil {
		return err
	}
	if native.Uint16(page[8:]) != freelistPage {
		return errBadPages
	}
	count, ids := uint64(native.Uint16(page[10:])), page[pageHeaderBytes:]
	if count == math.MaxUint16 {
		count, ids = native.Uint64(ids), ids[8:]
	}
	for i := range count {
		if !w.claim(native.Uint64(ids[8*i:])) {
			return errBadPages
		}
	}
	return nil
}

// tree walks the pages under id, whose keys must lie from low up to high. A nil bound is open.
func (w *walker) tree(id uint64, depth int, bucket string, low, high []byte) error {
	page, err := w.read(id, depth)
	if err != nil {
		return err
	}
	if native.Uint16(page[8:]) != branchPage {
		return w.leaf(page, depth, bucket, low, high)
	}
	count := int(native.Uint16(page[10:]))
	keyOf := func(i int) []byte {
		element := page[pageHeaderBytes+i*elementBytes:]
		return element[native.Uint32(element):][:native.Uint32(element[4:])]
	}
	if count == 0 || (low != nil && !bytes.Equal(keyOf(0), low)) {
		return errBadPages
	}
	for i := range count {
		next := high
		if i+1 < count {
			next = keyOf(i + 1)
		}
		child := native.Uint64(page[pageHeaderBytes+i*elementBytes+8:])
		if err := w.tree(child, depth+1, bucket, keyOf(i), next); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) leaf(page []byte, depth int, bucket string, low, high []byte) (err error) {
	count := int(native.Uint16(page[10:]))
	if native.Uint16(page[8:]) != leafPage || (count == 0 && low != nil) {
		return errBadPages
	}
	var previous []byte
	for i := 0; i < count && err == nil; i++ {
		element := page[pageHeaderBytes+i*elementBytes:]
		item, keyBytes := element[native.Uint32(element[4:]):], native.Uint32(element[8:])
		key, value := item[:keyBytes], item[keyBytes:][:native.Uint32(element[12:])]
		inOrder := bytes.Compare(previous, key) < 0 && (high == nil || bytes.Compare(key, high) < 0)
		switch flags := native.Uint32(element); {
		case !inOrder || (i == 0 && low != nil && !bytes.Equal(key, low)):
			err = errBadPages
		case bucket != "" && flags == 0:
			err = w.visit(bucket, key, value)
		case bucket != "" || flags != bucketElement:
			err = errBadPages
		case native.Uint64(value) == 0: // a small bucket's page follows its 16-byte header
			err = w.leaf(value[16:len(value):len(value)], depth, string(key), nil, nil)
		default:
			err = w.tree(native.Uint64(value), depth+1, string(key), nil, nil)
		}
		previous = key
	}
	return err
}
