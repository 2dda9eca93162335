// Package configs carries this folder's example files into the ferry program.
package configs

import "embed"

// Files is this folder.
//
//go:embed *
var Files embed.FS
