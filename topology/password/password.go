// Package password makes and checks the hashes that [[user]] entries hold.
//
// New hashes are bcrypt, which needs 4 KiB of memory however many clients log in.
// RabbitMQ's salted SHA-256, SHA-512 and MD5 hashes are accepted, so that its users keep their passwords.
package password

import (
	"crypto/md5"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"regexp"
	"strings"

	"golang.org/x/crypto/bcrypt"
)

const (
	cost            = 10
	maxCost         = 12 // each step doubles the time of a login
	maxBytes        = 72 // bcrypt reads no further
	rabbitSaltBytes = 4
)

var bcryptForm = regexp.MustCompile(`^\$2[aby]\$\d\d\$[./A-Za-z0-9]{53}$`)

// Hash returns a new salted hash.
func Hash(password string) (string, error) {
	switch {
	case password == "":
		return "", errors.New("the password is empty")
	case len(password) > maxBytes:
		return "", fmt.Errorf("the password is longer than %d bytes", maxBytes)
	case strings.ContainsRune(password, 0):
		return "", errors.New("the password holds a zero byte, which AMQP cannot carry")
	}
	hashed, err := bcrypt.GenerateFromPassword([]byte(password), cost)
	return string(hashed), err
}

// Check says why a text is not a usable hash. The error never repeats it.
func Check(hashed string) error {
	if !bcryptForm.MatchString(hashed) {
		if _, _, digest := readRabbit(hashed); digest == nil {
			return errors.New("is neither a bcrypt hash nor one of RabbitMQ's")
		}
		return nil
	}
	if given, err := bcrypt.Cost([]byte(hashed)); err != nil || given > maxCost {
		return fmt.Errorf("has a bcrypt cost outside %d to %d", bcrypt.MinCost, maxCost)
	}
	return nil
}

// Matches reports whether a password is the one that was hashed. An empty password matches nothing.
func Matches(hashed, password string) bool {
	if password == "" || Check(hashed) != nil {
		return false
	}
	salt, sum, digest := readRabbit(hashed)
	if digest == nil {
		// bcrypt repeats a password with a zero byte after it, and would take such a repetition for it.
		return bcrypt.CompareHashAndPassword([]byte(hashed), []byte(password)) == nil && len(password) <= maxBytes && !strings.ContainsRune(password, 0)
	}
	digest.Write(salt)
	digest.Write([]byte(password))
	return subtle.ConstantTimeCompare(digest.Sum(nil), sum) == 1
}

// readRabbit tells the algorithm by the length of the sum.
func readRabbit(hashed string) (salt, sum []byte, digest hash.Hash) {
	raw, err := base64.StdEncoding.DecodeString(hashed)
	if err != nil {
		return nil, nil, nil
	}
	switch len(raw) - rabbitSaltBytes {
	case sha256.Size:
		digest = sha256.New()
	case sha512.Size:
		digest = sha512.New()
	case md5.Size:
		digest = md5.New()
	default:
		return nil, nil, nil
	}
	return raw[:rabbitSaltBytes], raw[rabbitSaltBytes:], digest
}
