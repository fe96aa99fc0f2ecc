"""`fairseq-advreg report`: finds and groups runs, scores them, and renders tables and plots."""
