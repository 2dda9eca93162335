package store

// RoomBytes is how much more may be written before the disk counts as full. A disk that cannot say is not known.
func (s *Store) RoomBytes() (bytes int64, known bool) {
	freeBytes, totalBytes, err := s.disk.Space(s.folder.Dir)
	return max(freeBytes-s.limits.reserveBytes, 0), err == nil && totalBytes > 0
}
