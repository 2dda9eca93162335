package membership

import (
	"encoding/binary"
	"math/bits"

	"github.com/ferrymq/ferry/store/varint"
)

// To find where they differ, two sites split their records into buckets by ID, and list only the buckets whose digests differ.
const (
	recordsPerBucket = 8
	maxBuckets       = 1024
	// maxListed keeps an inventory within a frame. A record that is left out is merely sent again.
	maxListed = 32 << 10
)

func digestOf(ordered []*Record) uint64 {
	all := make([]byte, 0, 16*len(ordered))
	for _, r := range ordered {
		all = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(all, uint64(r.ID)), r.stamp.hash)
	}
	return shortHash(all)
}

// buckets splits the records into so many equal ranges of IDs.
func (rs *Records) buckets(count int) [][]*Record {
	buckets := make([][]*Record, count)
	for _, r := range rs.inOrder() {
		at, _ := bits.Mul64(uint64(r.ID), uint64(count))
		buckets[at] = append(buckets[at], r)
	}
	return buckets
}

// appendSummary writes the number of buckets, and the digest of each.
func (rs *Records) appendSummary(out []byte) []byte {
	count := min(1+len(rs.byID)/recordsPerBucket, maxBuckets)
	out = varint.Append(out, uint64(count))
	for _, bucket := range rs.buckets(count) {
		out = varint.Append(out, digestOf(bucket))
	}
	return out
}

func readSummary(in *varint.Reader) (digests []uint64) {
	for range in.Count(maxBuckets) {
		digests = append(digests, in.Uint())
	}
	return digests
}

// appendInventory answers a summary. It writes the number of buckets, and then lists the records of each that differs.
func (rs *Records) appendInventory(out []byte, summary []uint64) []byte {
	out = varint.Append(out, uint64(len(summary)))
	room := maxListed
	for at, bucket := range rs.buckets(len(summary)) {
		if digestOf(bucket) == summary[at] {
			continue
		}
		bucket = bucket[:min(len(bucket), room)]
		room -= len(bucket)
		out = varint.Append(out, uint64(at), uint64(len(bucket)))
		for _, r := range bucket {
			out = varint.Append(out, uint64(r.ID), r.stamp.sequence, r.stamp.hash)
		}
	}
	return out
}

// missingFrom returns the records that an inventory lacks, or has in an older form.
func (rs *Records) missingFrom(in *varint.Reader) (missing []Change) {
	count := in.Uint()
	if count == 0 || count > maxBuckets {
		in.Fail(errMalformed)
		return nil
	}
	buckets := rs.buckets(int(count))
	for in.More() {
		at, theirs := in.Uint(), map[ID]stamp{}
		for range in.Count(maxListed) {
			id := ID(in.Uint())
			theirs[id] = stamp{in.Uint(), in.Uint()}
		}
		if at >= count {
			in.Fail(errMalformed)
			return nil
		}
		for _, r := range buckets[at] {
			if held, has := theirs[r.ID]; !has || held.compare(r.stamp) < 0 {
				missing = append(missing, Change{r, !has})
			}
		}
		buckets[at] = nil
	}
	return missing
}
