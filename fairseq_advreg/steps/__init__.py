"""The training steps: how the passes of one batch run through a fairseq model."""
