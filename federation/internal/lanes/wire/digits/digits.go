// Package digits takes the numbers out of text, so that each part compresses better. Records such as JSON mostly
// repeat each other but for their numbers. With those gone the repeats are long, and the numbers are not
// mistaken for short repeats, which cost more than they save.
package digits

import (
	"encoding/hex"
	"errors"
)

// The text that is left has a mark for each number. No mark occurs in UTF-8.
const (
	// decimalMark plus n stands for n digits, from 1 to maxDigits. The first digits of a longer number, such as a time, seldom change, and stay in the text.
	decimalMark = 0xf4
	maxDigits   = 9
	// hexMark is followed by a count of bytes, each of which stands for two lower-case hexadecimal digits.
	hexMark      = 0xfe
	minHexDigits = 8
	maxHexDigits = 2 * 0xff
	// escapeMark is followed by a byte that stands for itself.
	escapeMark = 0xff

	// Two decimal digits take a byte. An odd last one is stored from here up.
	loneDigit = 100
)

// The parts of a text.
const (
	textPart = iota
	decimalPart
	hexPart
)

// Parts is a text with its numbers taken out, its decimal numbers, and its hexadecimal ones.
type Parts [3][]byte

var errMalformed = errors.New("a text and its numbers do not fit together, or pass their limit")

func isDigit(b byte) bool { return b-'0' < 10 }

// kinds lets Split pass over ordinary bytes with one test.
var kinds = func() (kinds [256]byte) {
	for b := range kinds {
		if isDigit(byte(b)) || b >= 'a' && b <= 'f' {
			kinds[b] = hexDigit
		} else if b > decimalMark {
			kinds[b] = mark
		}
	}
	return kinds
}()

const hexDigit, mark = 1, 2

// IsText judges from a sample whether data is worth splitting. In binary data, bytes that look like digits are none.
func IsText(data []byte) bool {
	const stride = 37
	odd := 0
	for i := 0; i < len(data); i += stride {
		if b := data[i]; b >= 0x80 || b < ' ' && b != '\n' && b != '\t' {
			odd++
		}
	}
	return odd*stride < len(data)/4
}

// Split replaces the parts with those of data.
func (p *Parts) Split(data []byte) {
	for i := range p {
		p[i] = p[i][:0]
	}
	copied := 0
	for at := 0; at < len(data); at++ {
		switch kinds[data[at]] {
		case mark:
			p[textPart], copied = append(append(p[textPart], data[copied:at]...), escapeMark), at
		case hexDigit:
			end, decimals := at, 0
			for ; end < len(data) && end-at < maxHexDigits && kinds[data[end]] == hexDigit; end++ {
				if isDigit(data[end]) {
					decimals++
				}
			}
			if decimals > 0 {
				p[textPart], copied = append(p[textPart], data[copied:at]...), end
				p.takeOut(data[at:end], decimals)
			}
			at = end - 1
		}
	}
	p[textPart] = append(p[textPart], data[copied:]...)
}

// takeOut splits a run of hexadecimal digits, of which so many are decimal.
func (p *Parts) takeOut(run []byte, decimals int) {
	if pairs := len(run) / 2; len(run) >= minHexDigits && decimals < len(run) {
		p[textPart] = append(p[textPart], hexMark, byte(pairs))
		p[hexPart], _ = hex.AppendDecode(p[hexPart], run[:2*pairs]) // they are all digits
		run = run[2*pairs:]
	}
	for len(run) > 0 {
		count := 0
		for count < len(run) && isDigit(run[count]) {
			count++
		}
		if count == 0 {
			p[textPart], run = append(p[textPart], run[0]), run[1:]
			continue
		}
		kept := max(count-maxDigits, 0)
		number := run[kept:count]
		p[textPart], run = append(append(p[textPart], run[:kept]...), decimalMark+byte(len(number))), run[count:]
		for ; len(number) > 1; number = number[2:] {
			p[decimalPart] = append(p[decimalPart], (number[0]-'0')*10+number[1]-'0')
		}
		if len(number) == 1 {
			p[decimalPart] = append(p[decimalPart], loneDigit+number[0]-'0')
		}
	}
}

// Join appends what was split to dst, which may grow to about limit bytes.
func (p *Parts) Join(dst []byte, limit int) ([]byte, error) {
	text, decimals, hexes := p[textPart], p[decimalPart], p[hexPart]
	for len(text) > 0 && len(dst) <= limit {
		plain := 0
		for plain < len(text) && text[plain] <= decimalMark {
			plain++
		}
		dst, text = append(dst, text[:plain]...), text[plain:]
		switch {
		case len(text) == 0:
		case text[0] < hexMark && int(text[0]-decimalMark) <= 2*len(decimals):
			count := int(text[0] - decimalMark)
			for _, pair := range decimals[:count/2] {
				dst = append(dst, '0'+pair/10, '0'+pair%10)
			}
			if count%2 == 1 {
				dst = append(dst, '0'+decimals[count/2]-loneDigit)
			}
			text, decimals = text[1:], decimals[(count+1)/2:]
		case text[0] == hexMark && len(text) > 1 && int(text[1]) <= len(hexes):
			dst, hexes, text = hex.AppendEncode(dst, hexes[:text[1]]), hexes[text[1]:], text[2:]
		case text[0] == escapeMark && len(text) > 1:
			dst, text = append(dst, text[1]), text[2:]
		default:
			return nil, errMalformed
		}
	}
	if len(dst) > limit {
		return nil, errMalformed
	}
	return dst, nil
}
