package cache

// Linger has no overlays to keep here.
func Linger(int, []string) (release func()) { return func() {} }

func takesUpper(int64) bool { return false }
