package policy

import (
	"strconv"
	"testing"
	"time"
)

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0s": 0, "250ms": time.Second / 4, "90s": 90 * time.Second, "15m": 15 * time.Minute, "1h30m": 90 * time.Minute,
		"1h 30m": 90 * time.Minute, "1.5h": 90 * time.Minute, "3d": 72 * time.Hour, "2w": 336 * time.Hour, "15000w": 15000 * 7 * day,
	} {
		if got, err := ParseDuration(text); err != nil || got != want {
			t.Errorf("ParseDuration(%q) = %v, %v, want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "30", "1h30", "d", "-1h", "6M", "1y", "1e3s", "1,5h", "1.2.3h", "2026-03-01", "99999w", "15000w15000w"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("ParseDuration(%q) = %v, want an error", text, got)
		}
	}
}

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{"1": 1, "10B": 10, "500MB": 5e8, "500 mb": 5e8, "2GiB": 2 << 30, "8G": 8 << 30, "1.5K": 1536, "8000TiB": 8000 << 40} {
		if got, bad := parseSize(text); bad != nil || got != want {
			t.Errorf("parseSize(%q) = %v, %v, want %v", text, got, bad, want)
		}
	}
	for _, text := range []string{"", "0", "-1", "GB", "1.5", "1.000", "1,000", "1 000", "1GB2MB", "2 gigs", "9999999TB"} {
		if got, bad := parseSize(text); bad == nil {
			t.Errorf("parseSize(%q) = %v, want a problem", text, got)
		}
	}
}

func FuzzUnits(f *testing.F) {
	for _, text := range []string{"1h30m", "1.5 GiB", "15250w", "9223372036854775807"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := ParseDuration(text); err == nil && d < 0 {
			t.Fatalf("duration %v", d)
		}
		if size, bad := parseSize(text); bad == nil {
			if again, _ := parseSize(strconv.FormatInt(size, 10)); size < 1 || again != size {
				t.Fatalf("size %d reads back as %d", size, again)
			}
		}
	})
}
