package identity

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
)

const (
	siteKeyFile     = "site.key"
	certificateFile = "site.crt"
	versionFile     = "topology.signed"

	operatorFolder  = "operator"
	operatorKeyFile = "operator.key"
	rosterFile      = "sites.json"
	pendingFolder   = "pending"

	ignoreFile = ".gitignore"
	ignoreAll  = "# This folder holds private keys.\n*\n"

	keyBlock         = "PRIVATE KEY"
	certificateBlock = "CERTIFICATE"
	lineageBlock     = "FERRY LINEAGE"

	privateFolder = 0o700
	privateFile   = 0o600
)

func readPEM(path, blockType string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == blockType {
			return block.Bytes, nil
		}
	}
	return nil, fmt.Errorf("%s holds no %s block", path, blockType)
}

func readKey(path string) (ed25519.PrivateKey, error) {
	der, err := readPEM(path, keyBlock)
	if err != nil {
		return nil, err
	}
	parsed, err := x509.ParsePKCS8PrivateKey(der)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	key, ok := parsed.(ed25519.PrivateKey)
	if !ok {
		return nil, fmt.Errorf("%s is not an Ed25519 key", path)
	}
	return key, nil
}

func encodeKey(key ed25519.PrivateKey) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: keyBlock, Bytes: der}), nil
}

// writeFiles durably writes files that only their owner can read.
func writeFiles(dir string, files map[string][]byte) error {
	if err := os.MkdirAll(dir, privateFolder); err != nil {
		return err
	}
	for name, data := range files {
		file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, privateFile)
		if err != nil {
			return err
		}
		if runtime.GOOS != "windows" {
			_ = file.Chmod(privateFile) // for a file that was there already; some file systems have no modes
		}
		_, err = file.Write(data)
		if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return syncFolder(dir)
}

// ignoreInGit keeps a folder of keys out of version control, unless it has rules of its own.
func ignoreInGit(dir string) error {
	if _, err := os.Stat(filepath.Join(dir, ignoreFile)); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return writeFiles(dir, map[string][]byte{ignoreFile: []byte(ignoreAll)})
}

func syncFolder(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // folders cannot be synced there
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// vacant reports whether a folder can be put at path without losing anything.
func vacant(path string) bool {
	entries, err := os.ReadDir(path)
	return errors.Is(err, os.ErrNotExist) || err == nil && (len(entries) == 0 || len(entries) == 1 && entries[0].Name() == ignoreFile)
}

// moveFolder renames a folder into a vacant place.
func moveFolder(from, to string) error {
	if !vacant(to) {
		return fmt.Errorf("%s is in the way; move it and run `ferry init` again", to)
	}
	if err := os.RemoveAll(to); err != nil {
		return err
	}
	return os.Rename(from, to)
}

// Exposed lists the keys in a site's or an operator's folder that others than their owner may read or change.
func Exposed(dir string) (paths []string) {
	for _, name := range []string{siteKeyFile, operatorKeyFile} {
		path := filepath.Join(dir, name)
		// Windows has access lists in place of these bits.
		if info, err := os.Stat(path); err == nil && info.Mode().Perm()&^privateFolder != 0 && runtime.GOOS != "windows" {
			paths = append(paths, path)
		}
	}
	return paths
}
