package store

import (
	"errors"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
)

// MaxObject is the largest object that the store takes or returns.
const MaxObject = 4 << 20

// An object's frame holds hash[32] codec[1] data.
const objectHeader = len(Hash{}) + 1

const (
	codecNone = iota
	codecS2
	codecZstd
)

// bulkAfter is the amount of new content after which a checkpoint changes from
// zstd to S2. Steps are small and many, so their size matters; an import is
// large and waited for, and S2 is three times as fast.
const bulkAfter = 8 << 20

var (
	zstdEncoder = sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
			zstd.WithWindowSize(256<<10), zstd.WithLowerEncoderMem(true), zstd.WithEncoderConcurrency(1))
	})
	zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(MaxObject), zstd.WithDecoderConcurrency(0))
	})
	buffers = sync.Pool{New: func() any { return new([]byte) }}
)

// compress returns data in its stored form, using *scratch for room.
func compress(data []byte, bulk bool, scratch *[]byte) (codec byte, packed []byte, err error) {
	switch {
	case len(data) < 256:
		return codecNone, data, nil
	case bulk:
		*scratch = slices.Grow((*scratch)[:0], s2.MaxEncodedLen(len(data)))
		codec, packed = codecS2, s2.Encode((*scratch)[:cap(*scratch)], data)
	default:
		encoder, err := zstdEncoder()
		if err != nil {
			return 0, nil, err
		}
		*scratch = encoder.EncodeAll(data, (*scratch)[:0])
		codec, packed = codecZstd, *scratch
	}
	if len(packed) >= len(data) {
		return codecNone, data, nil
	}
	return codec, packed, nil
}

var errBadObject = errors.New("content does not match its hash")

// decodeObject returns the content in a frame's payload, checked against the
// hash in it. The result uses the room of dst and never aliases payload.
func decodeObject(payload, dst []byte) (h Hash, data []byte, err error) {
	if len(payload) < objectHeader {
		return h, nil, errBadObject
	}
	copy(h[:], payload)
	packed := payload[objectHeader:]
	switch payload[objectHeader-1] {
	case codecNone:
		data = append(dst[:0], packed...)
	case codecS2:
		if n, lenErr := s2.DecodedLen(packed); lenErr != nil || n > MaxObject {
			return h, nil, errBadObject
		}
		data, err = s2.Decode(dst[:cap(dst)], packed)
	case codecZstd:
		var decoder *zstd.Decoder
		if decoder, err = zstdDecoder(); err == nil {
			data, err = decoder.DecodeAll(packed, dst[:0])
		}
	default:
		err = errBadObject
	}
	if err != nil || Sum(data) != h {
		return h, nil, errBadObject
	}
	return h, data, nil
}
