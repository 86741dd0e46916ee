// Package fat reads a FAT32 filesystem, and replaces files in it with the write of one sector.
//
// FAT has no journal. Linux and the libraries change it in place, so a power cut can leave
// a boot loader half written, or a new shim beside a GRUB that it refuses.
package fat

import (
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"strings"
)

var le = binary.LittleEndian

// ErrDamaged means that the filesystem's structure is invalid.
var ErrDamaged = errors.New("its FAT32 filesystem is damaged")

// Values in the table, which has the next cluster for each cluster.
const (
	firstCluster = 2
	badCluster   = 0x0ffffff7
	endOfChain   = 0x0fffffff
)

// maxTable is enough for an ESP of 2 GiB with the smallest clusters.
const maxTable = 16 << 20

// Device is a disk or an image file.
type Device interface {
	io.ReaderAt
	io.WriterAt
	Sync() error
}

// Volume is an open filesystem. Its offsets are on the device.
type Volume struct {
	device          Device
	sector, cluster int64
	infoAt, dataAt  int64
	tablesAt        []int64
	table           []byte
	end             uint32 // past the last cluster
	root            *node
}

// Open reads the table and every directory.
func Open(device Device, start, size int64) (*Volume, error) {
	boot := make([]byte, 512)
	if _, err := device.ReadAt(boot, start); err != nil {
		return nil, err
	}
	v := &Volume{device: device, sector: int64(le.Uint16(boot[11:]))}
	v.cluster, v.infoAt = v.sector*int64(boot[13]), start+v.sector*int64(le.Uint16(boot[48:]))
	tableSize, total := v.sector*int64(le.Uint32(boot[36:])), v.sector*int64(le.Uint32(boot[32:]))
	v.dataAt = start + v.sector*int64(le.Uint16(boot[14:]))
	for range boot[16] {
		v.tablesAt, v.dataAt = append(v.tablesAt, v.dataAt), v.dataAt+tableSize
	}
	if v.sector != 512 && v.sector != 4096 || v.cluster == 0 || len(v.tablesAt) == 0 || le.Uint16(boot[22:]) != 0 ||
		tableSize == 0 || tableSize > maxTable || total > size || v.dataAt >= start+total || v.infoAt >= v.tablesAt[0] {
		return nil, ErrDamaged
	}
	v.table, v.end = make([]byte, tableSize), uint32(min((start+total-v.dataAt)/v.cluster+firstCluster, tableSize/4))
	if _, err := device.ReadAt(v.table, v.tablesAt[0]); err != nil {
		return nil, err
	}
	v.root = &node{isDir: true, first: le.Uint32(boot[44:])}
	return v, v.load(v.root, make([]bool, v.end), 0)
}

func (v *Volume) next(cluster uint32) uint32   { return le.Uint32(v.table[4*cluster:]) & endOfChain }
func (v *Volume) setNext(cluster, next uint32) { le.PutUint32(v.table[4*cluster:], next) }
func (v *Volume) offset(cluster uint32) int64 {
	return v.dataAt + int64(cluster-firstCluster)*v.cluster
}

// load finds the clusters of a node and of everything below it. It fails if a cluster has two owners.
func (v *Volume) load(n *node, owned []bool, depth int) error {
	const maxDepth = 32
	for c := n.first; c <= badCluster && (n.first != 0 || n.isDir); c = v.next(c) {
		if c < firstCluster || c >= v.end || owned[c] || depth > maxDepth {
			return ErrDamaged
		}
		owned[c], n.clusters = true, append(n.clusters, c)
	}
	if !n.isDir {
		return nil
	}
	entries, err := v.read(n.clusters)
	if err != nil {
		return err
	}
	n.children = parseDirectory(entries)
	for _, child := range n.children {
		if err := v.load(child, owned, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func (v *Volume) read(clusters []uint32) ([]byte, error) {
	data := make([]byte, int64(len(clusters))*v.cluster)
	return data, v.eachRun(clusters, data, v.device.ReadAt)
}

// eachRun reads or writes the data, with one call for each run of consecutive clusters.
func (v *Volume) eachRun(clusters []uint32, data []byte, transfer func([]byte, int64) (int, error)) error {
	for len(clusters) > 0 {
		n := 1
		for n < len(clusters) && clusters[n] == clusters[n-1]+1 {
			n++
		}
		if _, err := transfer(data[:int64(n)*v.cluster], v.offset(clusters[0])); err != nil {
			return err
		}
		clusters, data = clusters[n:], data[int64(n)*v.cluster:]
	}
	return nil
}

func (v *Volume) find(path string) *node {
	n := v.root
	for name := range strings.SplitSeq(path, "/") {
		if n = n.child(name); n == nil {
			return nil
		}
	}
	return n
}

// ReadFile takes a path with no leading slash, in any letter case.
func (v *Volume) ReadFile(path string) ([]byte, error) {
	n := v.find(path)
	if n == nil || n.isDir {
		return nil, fs.ErrNotExist
	}
	data, err := v.read(n.clusters)
	if int(n.size) > len(data) {
		return nil, ErrDamaged
	}
	return data[:n.size], err
}

// Names lists a directory, and nothing if there is none.
func (v *Volume) Names(path string) (names []string) {
	if n := v.find(path); n != nil {
		for _, child := range n.children {
			names = append(names, child.name)
		}
	}
	return names
}
