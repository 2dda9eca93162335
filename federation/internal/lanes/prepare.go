package lanes

import (
	"iter"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
)

// Arrivals lists the messages that a batch brings for a site in one piece, each with the place for its Delivery's Prepared.
// It needs no lock, and so knows neither their Born nor whether Receive will deliver them.
func Arrivals(site, peer string, batch *wire.Batch) iter.Seq2[Delivery, *any] {
	return func(yield func(Delivery, *any) bool) {
		for i := range batch.Ranges {
			if batch.Ranges[i].To != site || batch.Origin != peer && !batch.Ranges[i].Verified {
				continue
			}
			for position, index := range batch.Ranges[i].Items {
				piece := &batch.Pieces[index]
				if position%wire.Stride == 0 && !piece.Continues() &&
					!yield(Delivery{Origin: batch.Origin, Lane: batch.Lane, To: site, Payload: piece.Data}, &piece.Prepared) {
					return
				}
			}
		}
	}
}
