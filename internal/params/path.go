package params

// below follows dotted paths into the member called name. It returns what is
// left of those that lead on, and whether one ends there. A name may itself
// hold dots.
func below(paths []string, name string, equal func(a, b string) bool) (rest []string, hit bool) {
	for _, path := range paths {
		hit = hit || equal(path, name)
		for i := range len(path) {
			if path[i] == '.' && equal(path[:i], name) {
				rest = append(rest, path[i+1:])
			}
		}
	}
	return rest, hit
}
