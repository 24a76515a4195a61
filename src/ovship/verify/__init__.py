"""The checks, each giving a result that the report stores."""
