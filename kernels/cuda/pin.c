/* Pinned RAM, and the copies to and from it. */
