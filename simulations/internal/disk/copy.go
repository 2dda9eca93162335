package disk

import (
	"maps"
	"slices"
)

// Copy is a disk's files at one moment, as a snapshot of its machine would have them.
type Copy struct {
	files   map[string]*inode
	indexes map[string]*image
}

func (n *inode) clone() *inode {
	c := &inode{blocks: slices.Clone(n.blocks), size: n.size, durableSize: n.size}
	for i, b := range c.blocks {
		if b != nil {
			c.blocks[i] = new(*b)
		}
	}
	return c
}

// Copy leaves the node running.
func (d *Disk) Copy() *Copy {
	d.mu.Lock()
	defer d.mu.Unlock()
	c := &Copy{files: map[string]*inode{}, indexes: map[string]*image{}}
	for path, node := range d.files {
		c.files[path] = node.clone()
	}
	for path, x := range d.indexes {
		c.indexes[path] = x.current()
	}
	return c
}

// Restore is Wipe, after which the disk holds the copy.
func (d *Disk) Restore(c *Copy) {
	d.Wipe()
	d.mu.Lock()
	defer d.mu.Unlock()
	for path, node := range c.files {
		d.files[path] = node.clone()
	}
	d.durable = maps.Clone(d.files)
	for path, saved := range c.indexes {
		x := d.index(path)
		x.after, x.size = saved, int64(len(saved.data))
	}
	d.recount()
}
