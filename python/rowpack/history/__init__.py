"""A store without its job: its status and answers, a review, the report, and forgetting."""
