package topology

// Part is the old name of SiteConfig, kept until its last callers are changed.
type Part = SiteConfig

// StandInPrefix is the old name of StagingPrefix.
const StandInPrefix = StagingPrefix

// Part is the old name of SiteConfig.
func (t *Topology) Part(site string) *SiteConfig { return t.SiteConfig(site) }
