package docs

var store *boltledger.Store
