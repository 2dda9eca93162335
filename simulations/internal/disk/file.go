package disk

import (
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"syscall"
)

const (
	// sectorBytes is the unit in which unsynced writes reach the disk, in any order.
	sectorBytes = 512
	blockBytes  = 4096
	// smallSyncBlocks is the most that a sync may have changed for its memory to be used again.
	smallSyncBlocks = 4
)

type block [blockBytes]byte

// inode is a file's contents. A nil block, and whatever lies past size, is zeros.
type inode struct {
	blocks      []*block
	size        int64
	durableSize int64
	durable     map[int]*block // the synced contents of the blocks changed since
	dropped     map[int]*block // and of those that a failed sync has left looking clean
	spare       *block         // spares a log the garbage of one block for each small write that it syncs
}

// edit returns a block for writing, keeping its synced contents.
func (n *inode) edit(i int) *block {
	for len(n.blocks) <= i {
		n.blocks = append(n.blocks, nil)
	}
	if _, kept := n.durable[i]; !kept {
		if n.durable == nil {
			n.durable = map[int]*block{}
		}
		n.durable[i] = n.blocks[i]
		if old, ok := n.dropped[i]; ok {
			n.durable[i] = old
			delete(n.dropped, i)
		} else if n.blocks[i] != nil {
			n.blocks[i] = n.duplicate(n.blocks[i])
		}
	}
	if n.blocks[i] == nil {
		n.blocks[i] = new(block)
	}
	return n.blocks[i]
}

func (n *inode) duplicate(b *block) (second *block) {
	if n.spare == nil {
		return new(*b)
	}
	second, n.spare = n.spare, nil
	*second = *b
	return second
}

func (n *inode) hole(i int) bool { return i >= len(n.blocks) || n.blocks[i] == nil }

func (n *inode) write(data []byte, offset int64) {
	if len(data) > 0 {
		n.size = max(n.size, offset+int64(len(data)))
	}
	for len(data) > 0 {
		i, start := int(offset/blockBytes), int(offset%blockBytes)
		part := data[:min(len(data), blockBytes-start)]
		// The log pads its files with zeros, which need not take memory.
		if !n.hole(i) || len(part) < blockBytes || block(part) != (block{}) {
			copy(n.edit(i)[start:], part)
		}
		data, offset = data[len(part):], offset+int64(len(part))
	}
}

func (n *inode) read(data []byte, offset int64) {
	for len(data) > 0 {
		i, start := int(offset/blockBytes), int(offset%blockBytes)
		part := data[:min(len(data), blockBytes-start)]
		if n.hole(i) {
			clear(part)
		} else {
			copy(part, n.blocks[i][start:])
		}
		data, offset = data[len(part):], offset+int64(len(part))
	}
}

func (n *inode) truncate(size int64) {
	for i := int(size / blockBytes); i < len(n.blocks); i++ {
		if !n.hole(i) {
			clear(n.edit(i)[max(0, size-int64(i)*blockBytes):])
		}
	}
	n.size = size
}

func (n *inode) sync() {
	n.durableSize = n.size
	if len(n.durable) > smallSyncBlocks {
		n.durable = nil
	}
	for _, outdated := range n.durable {
		if outdated != nil {
			n.spare = outdated
		}
	}
	clear(n.durable)
}

func (n *inode) failSync() {
	if n.dropped == nil {
		n.dropped = map[int]*block{}
	}
	maps.Copy(n.dropped, n.durable)
	n.durable = nil
}

// losePower keeps all, none or some sectors of what was not synced, and a length anywhere between the two.
func (n *inode) losePower(random *rand.Rand) {
	for i, old := range n.dropped {
		n.blocks[i] = old
	}
	n.dropped = nil
	keep := []float64{0, 1, 0.5, 0.9}[random.IntN(4)]
	for _, i := range slices.Sorted(maps.Keys(n.durable)) {
		old := n.durable[i]
		if old == nil {
			old = new(block)
		}
		for start := 0; start < blockBytes; start += sectorBytes {
			if random.Float64() >= keep {
				copy(n.blocks[i][start:start+sectorBytes], old[start:])
			}
		}
	}
	low, high := min(n.size, n.durableSize), max(n.size, n.durableSize)
	n.truncate([]int64{low, high, low + random.Int64N(high-low+1)}[random.IntN(3)])
	n.sync()
}

// file is an open inode.
type file struct {
	mount *mount
	node  *inode
}

func (f *file) ReadAt(data []byte, offset int64) (n int, err error) {
	err = f.mount.look(func() error {
		n = int(max(0, min(int64(len(data)), f.node.size-offset)))
		if f.node.read(data[:n], offset); n < len(data) {
			return io.EOF
		}
		return nil
	})
	return n, err
}

func (f *file) WriteAt(data []byte, offset int64) (n int, err error) {
	d := f.mount.disk
	err = f.mount.change(func() error {
		free, _ := d.space()
		before := f.node.size
		n = int(max(0, min(int64(len(data)), before+free-offset)))
		f.node.write(data[:n], offset)
		if d.grow(f.node.size - before); n < len(data) {
			return syscall.ENOSPC
		}
		return nil
	})
	return n, err
}

func (f *file) Size() (size int64, err error) {
	err = f.mount.look(func() error {
		size = f.node.size
		return nil
	})
	return size, err
}

func (f *file) Truncate(size int64) error {
	return f.mount.change(func() error {
		f.mount.disk.grow(size - f.node.size)
		f.node.truncate(size)
		return nil
	})
}

func (f *file) Sync() error {
	err := f.mount.sync(f.node.sync)
	if errors.Is(err, syscall.EIO) {
		_ = f.mount.look(func() error {
			f.node.failSync()
			return nil
		})
	}
	return err
}

func (f *file) Close() error { return nil }
