package federation

import (
	"github.com/ferrymq/ferry/federation/internal/membership"
	"github.com/ferrymq/ferry/federation/internal/mesh"
)

// MaxMetadataBytes is the longest text that SetMetadata takes.
const MaxMetadataBytes = membership.MaxMetadataBytes

// NodeMetadata is a short text that one site tells all others. Each keeps the last that it heard, across restarts.
type NodeMetadata = mesh.NodeMetadata

// SetMetadata replaces this site's metadata. The empty text withdraws it.
func (m *Member) SetMetadata(text string) { m.mesh.SetMetadata(text) }

// AllMetadata lists this site's metadata, then that of the nearest reachable sites, then the rest.
func (m *Member) AllMetadata() []NodeMetadata { return m.mesh.AllMetadata() }
