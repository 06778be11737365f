// How a view describes its part of the page.

/** Attributes and `on...` handlers. */
export interface Props {
  /** Identifies an element among its siblings. */
  key?: string | number;
  [name: string]: unknown;
}

export interface Tag {
  tag: string;
  props: Props;
  children: Child[];
}

export type Child = Tag | string | false | null | undefined | Child[];
