"""`fairseq-advreg prepare`: `builder.build_dataset` turns a corpus source into a prepared dataset."""
