package simulations

import "io/fs"

// Files holds the folder "scenarios": the ready scenarios and their topologies.
func Files() fs.FS { return embedded }
