"""From a finding to edits of the user's source that may mend it. Nothing here runs any code."""
