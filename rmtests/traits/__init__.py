"""What a model pays for: the traits of texts that go with its scores, its outcomes or a change."""
