// Package membership is the directory: which sites have joined, and where their links and clients connect.
//
// The directory is a set of signed records, which every site keeps on disk. An admission says that a site has
// joined. An address record is signed by the site that it describes, so it can pass through any member, and the one
// with the highest sequence number wins. Records holds them, and Directory draws the conclusions.
//
// Gossip spreads each change with Serf. Serf forgets, and does not reach a site that is away, so two sites
// that meet also reconcile their records in an Exchange. A metered link carries no gossip, and its Exchange
// sends changes as the link's budget allows.
//
// The mesh drives all of this. Only Gossip is safe for concurrent use. What peers can make a site remember is bounded.
package membership
